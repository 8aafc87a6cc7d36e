"""A whole study beside a plain script, and `boosting` beside a reference LightGBM on NHANES."""

import os
from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

import phevec
from benchmarks.processes import Run, command, python
from benchmarks.study_script import HORIZONS, OUTCOMES
from benchmarks.workloads import Cells
from phevec.warehouse.store import Warehouse

PEOPLE = 100_000
_ENTRIES = f"""SELECT person_id AS subject_id, min(event_date) AS cohort_start_date
FROM code_event JOIN observation_period USING (person_id) JOIN person USING (person_id)
WHERE event_date >= date_add(start_date, 1461) AND event_date < end_date AND coalesce(event_date < death_date, true)
GROUP BY person_id ORDER BY person_id LIMIT {PEOPLE}"""
_SURVEYED = "SELECT person_id AS subject_id, DATE '1999-12-31' AS cohort_start_date FROM person WHERE site <= '2011'"
_DAY = "- DATE '1970-01-01'"
_TABLES = {
    "people": f"""SELECT person_id, split, sex, race, birth_date {_DAY} AS birth, death_date {_DAY} AS death,
          cohort_start_date {_DAY} AS entry, end_date {_DAY} AS leaves
        FROM {{cohort}} JOIN {{person}} ON person_id = subject_id JOIN {{observation_period}} USING (person_id)
        WHERE cohort_definition_id = 1 AND cohort_start_date BETWEEN start_date AND end_date""",
    "events": f"""SELECT person_id, event_date {_DAY} AS day, concat_ws(':', vocabulary_id, code) AS code
        FROM {{code_event}} WHERE person_id IN (SELECT subject_id FROM {{cohort}} WHERE cohort_definition_id = 1)""",
    "map": "SELECT concat_ws(':', vocabulary_id, code) AS code, phecode FROM {phecode_map}",
}
_REFERENCE = {"num_leaves": 12, "learning_rate": 0.02, "feature_fraction": 0.4, "min_data_in_leaf": 40}


def study(folder: Path) -> Iterator[Cells]:
    """Our side trains its three baselines too, every time."""
    site = prepared(folder)
    ours, script = our_study(site), python("-m", "benchmarks.study_script", site / "script")
    people = pq.read_metadata(site / "script" / "people.parquet").num_rows
    work = f"`study` of {people:,} people, 3 outcomes by 3 horizons, with a model and 3 baselines, against a script"
    yield (
        work,
        f"{ours.seconds:.0f} s",
        f"{script.seconds:.0f} s",
        f"{ours.seconds / script.seconds:.2f}",
        "0.33 or less",
    )
    both = pd.read_parquet(site / "script" / "risks.parquet").merge(_risks(site), on=["person_id", "target"])
    aurocs = both.groupby("target")[["is_case", "ours", "risk"]].apply(
        lambda own: pd.Series({name: roc_auc_score(own["is_case"], own[name]) for name in ("ours", "risk")})
    )
    for target, (own, theirs) in (*aurocs.iterrows(), ("the mean", aurocs.mean())):
        yield (
            f"AUROC of `boosting` on the same people: {target}",
            f"{own:.3f}",
            f"{theirs:.3f}",
            f"{own - theirs:+.3f}",
            "",
        )


def our_study(site: Path) -> Run:
    question = [*(f"--outcome={one}" for one in OUTCOMES), *(f"--days={days}" for days in HORIZONS)]
    # A baseline with a seed of its own is a new model, whatever an earlier run has left.
    seed = np.random.default_rng().integers(2**31)
    anew = [f"--set=methods.{method}.seed={seed}" for method in ("boosting", "counts", "demographics")]
    return command(site, "study", "speed", "--target=1", *question, "--model=timeline", *anew)


def prepared(folder: Path) -> Path:
    """Built, with a cohort, the script's tables, and a briefly trained `timeline` of the default size."""
    site = folder / "study"
    if not (site / "site.toml").exists():
        phevec.init(site, cdm=phevec.synth(site / "cdm", persons=PEOPLE * 21 // 20))
    if not (site / "warehouse").exists():
        command(site, "build")
    if not (site / "mlflow").exists():
        command(site, "train", "timeline", "--set=methods.timeline.steps=40")
    if not (site / "script").exists():
        command(site, "cohort", "1", _ENTRIES)
        (site / "script").mkdir()
        with Warehouse(phevec.load_site(site).warehouse).connect() as db:
            for name, query in _TABLES.items():
                db.sql(query).to_parquet(str(site / "script" / f"{name}.parquet"))
    return site


def boosting(folder: Path) -> Iterator[Cells]:
    """Death within five years, in the survey cycles that have that much follow-up."""
    if "PHEVEC_TEST_DATA" not in os.environ:
        yield "`boosting` on NHANES: set PHEVEC_TEST_DATA", "", "", "", ""
        return
    cdm, site = Path(os.environ["PHEVEC_TEST_DATA"]) / "nhanes", folder / "nhanes"
    if not (site / "warehouse").exists():
        phevec.init(site, cdm=cdm)
        command(site, "build", "--set=cdm.drugs=true", "--set=cdm.measurements=true")
    command(site, "cohort", "1", _SURVEYED)
    command(site, "study", "death", "--target=1", "--outcome=death", "--days=1826", "--model=boosting")
    with Warehouse(phevec.load_site(site).warehouse).connect() as db:
        query = f"FROM ({_TABLES['people']}) SEMI JOIN {{code_event}} USING (person_id) ORDER BY person_id"
        people = db.sql(query).to_arrow_table().to_pandas().set_index("person_id")
    features, dies = _reference_features(cdm, people), people["death"] - people["entry"] <= 1826
    risks, train = _risks(site).set_index("person_id")["ours"], people["split"] == "train"
    parameters = _REFERENCE | {"objective": "binary", "verbosity": -1}
    reference = lightgbm.train(parameters, lightgbm.Dataset(features[train].to_numpy(), dies[train]), 500)
    theirs = reference.predict(features.loc[risks.index].to_numpy())
    own, other = (roc_auc_score(dies[risks.index], scores) for scores in (risks, theirs))
    work = f"AUROC of `boosting`, five-year death in NHANES, against a reference LightGBM on {len(risks):,} test people"
    yield work, f"{own:.4f}", f"{other:.4f}", f"{own - other:+.4f}", "-0.005 or more"


def _reference_features(cdm: Path, people: pd.DataFrame) -> pd.DataFrame:
    """From the CDM: age, sex, number of codes, three-character codes and drugs of 20 people, and tests' values."""
    conditions, drugs, tests = (
        pd.read_parquet(cdm / f"{name}.parquet") for name in ("condition_occurrence", "drug_exposure", "measurement")
    )
    codes = pd.concat(
        [
            conditions.set_index("person_id")["condition_source_value"].str[:3],
            "drug " + drugs.set_index("person_id")["drug_source_value"],
        ]
    )
    held = pd.crosstab(codes.index, codes.to_numpy()).clip(upper=1).reindex(people.index, fill_value=0)
    values = tests.pivot_table("value_as_number", "person_id", "measurement_source_value")
    plain = {"age": people["entry"] - people["birth"], "male": people["sex"] == "male", "codes": held.sum(axis=1)}
    return pd.DataFrame(plain).join([held.loc[:, held.sum() >= 20], values]).astype(np.float32)


def _risks(site: Path) -> pd.DataFrame:
    """Of `boosting`'s test people, in the latest study."""
    query = """SELECT person_id, target, risk AS ours FROM {evaluation_prediction} WHERE model_id LIKE 'boosting/%'
        QUALIFY analysis_id = max(analysis_id) OVER ()"""
    with Warehouse(phevec.load_site(site).warehouse).connect() as db:
        return db.sql(query).to_arrow_table().to_pandas()
