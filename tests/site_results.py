"""Sites' results, made up."""

from phevec.analytics.multisite.results import tables
from phevec.analytics.multisite.results.site_result import ResultDescription, SiteResult


def result_of(site, aurocs, *, internal=None, name="Diabetes", task="onset", **facts):
    """`aurocs` and `internal` map phecodes to AUROCs, each with a standard error of 0.01."""
    about = {
        "site": site,
        "kit": "kit-1",
        "model_id": "svd/1",
        "build_id": "build",
        "synthetic": False,
        "is_internal": False,
        "is_scored": True,
        "min_cell_size": 11,
        "n_people": "5000",
        "coverage": 0.97,
        "uses_stand_ins": False,
        "drift": 0.1,
        "index_dates": {"onset": "2020-12-31"},
        "notes": (),
    }
    place = {"task": task, "people": "everyone", "probe": "frozen", "auroc_se": 0.01}
    counts = {"target_name": name, "n_cases": "30", "n_controls": "1200"}
    subtype = {"disease": "PHECODE:153", "partition": "assigned", "subtype": "subtype 2"}
    rows = {
        tables.PREDICTION: [
            place | counts | {"target": f"PHECODE:{code}", "auroc": one} for code, one in aurocs.items()
        ],
        tables.PREDICTION_MEANS: [place | {"auroc": sum(aurocs.values()) / len(aurocs)}] if aurocs else [],
        tables.MODEL_FIGURES: [{"figure": "recall", "value": 0.4, "value_se": 0.01}],
        tables.SUBTYPES: [subtype | {"disease_name": name, "label": name, "n_cases": "<11", "replicates": "yes"}],
        tables.SUBTYPE_SURVIVAL: [subtype | {"years": 0, "survival": 1, "lower": 1, "upper": 1}],
    }
    reference = internal and result_of("home", internal, task=task, is_internal=True, kit=None)
    return SiteResult.of(ResultDescription(**about | facts), rows, reference)
