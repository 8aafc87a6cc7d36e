"""Tables that `phevec subtypes` fills.

One disease's results are lists in one row, so that they are replaced together. Views show each list as a table.
"""

from typing import Literal, get_args

from phevec.warehouse.table import BUILD_ID, MODEL_ID, PERSON_ID, Column, Rule, Table

VerdictKind = Literal[
    "subtypes",
    "too-few-cases",
    "one-group",
    "not-separated",
    "unstable",
    "mirrors-site",
    "mirrors-record-length",
    "mirrors-onset-year",
]

_COMORBIDITY = {"comorbidity": "string", "comorbidity_name": "string", "category": "string"}
_OUTCOME = {"outcome": "string", "outcome_name": "string", "is_forecast": "boolean", "years": "double"}
LISTS: dict[str, dict[str, str]] = {
    "profile": {
        "subtype": "int",
        "label": "string",
        **dict.fromkeys(("n_cases", "n_female", "n_male"), "int"),
        "stability": "double",
        **{f"onset_age_p{percent}": "double" for percent in (10, 25, 50, 75, 90)},
        **dict.fromkeys(("median_events", "mean_years_after_onset"), "double"),
        **dict.fromkeys(("n_died_by_landmark", "n_at_risk", "n_deaths", "n_deaths_unobserved"), "int"),
    },
    "bic": {"components": "int", "covariance": "string", "bic": "double"},
    "stability": {"n_subtypes": "int", **dict.fromkeys(("valley", "adjusted_rand", "weakest_jaccard"), "double")},
    "association": {"factor": "string", "explained": "double", "p_value": "double"},
    "enrichment": {
        "subtype": "int",
        **_COMORBIDITY,
        **dict.fromkeys(("n_with", "n_cases", "n_rest_with", "n_rest"), "int"),
        **dict.fromkeys(("log_odds_ratio", "standard_error", "p_value", "q_value", "p_bonferroni"), "double"),
        "firth": "boolean",
    },
    "survival": {
        "subtype": "int",
        "years": "double",
        **dict.fromkeys(("n_at_risk", "n_deaths", "n_censored"), "int"),
        **dict.fromkeys(("survival", "lower", "upper"), "double"),
    },
    "survival_test": {
        "test": "string",
        **dict.fromkeys(("subtype", "versus", "degrees_of_freedom"), "int"),
        **dict.fromkeys(("statistic", "p_value", "p_bonferroni"), "double"),
        **dict.fromkeys(("hazard_ratio", "lower", "upper", "p_proportional"), "double"),
    },
    "anova": {
        "component": "int",
        "variance_share": "double",
        "term": "string",
        "degrees_of_freedom": "int",
        **dict.fromkeys(("statistic", "p_value", "partial_eta_squared"), "double"),
    },
    "trajectory": {
        "subtype": "int",
        "period": "string",
        **_COMORBIDITY,
        **dict.fromkeys(("n_with", "n_cases", "rank"), "int"),
    },
    "outcome": {
        "subtype": "int",
        **_OUTCOME,
        **dict.fromkeys(("n_before", "n_at_risk", "n_events", "n_competing"), "int"),
        **dict.fromkeys(("risk", "lower", "upper"), "double"),
    },
    "outcome_test": {
        **_OUTCOME,
        "adds": "boolean",
        "statement": "string",
        "degrees_of_freedom": "int",
        **dict.fromkeys(("statistic", "p_value", "p_bonferroni"), "double"),
        **dict.fromkeys(("concordance_without", "concordance_with"), "double"),
    },
}
"""The fields of each list. The view `subtype_NAME` shows the list NAME."""

STRATUM_LISTS: dict[str, dict[str, str]] = {
    "axis": {
        "axis": "int",
        **dict.fromkeys(("low_end", "high_end", "caution"), "string"),
        **dict.fromkeys(("variance_share", "stability"), "double"),
        "is_stable": "boolean",
    },
    **{
        name: {"axis": "int"} | {field.replace("subtype", "stratum"): kind for field, kind in LISTS[name].items()}
        for name in ("profile", "association", "enrichment", "outcome", "outcome_test")
    },
}
"""The view `stratum_NAME` shows the list of that name."""

_LISTS_OF_FORMAT_2 = ("outcome", "outcome_test", *(f"stratum_{name}" for name in STRATUM_LISTS))

_ANALYSIS_ID = Column("analysis_id", "string", "One disease in one run of the job.")
_PHECODE = Column("phecode", "string", "The disease: a phecode, or `cohort:ID`.")
_VERDICT = Column(
    "verdict", "string", "Whether the clusters count as subtypes, or why not.", values=get_args(VerdictKind)
)
_FLAGGED = Column("flagged", "boolean", "True unless the verdict is `subtypes`.")
_ONSET_DATE = Column("onset_date", "date", "The first code, or the first entry into the cohort.")
_LANDMARK_FOLLOWS_ONSET = Rule("the landmark is not before onset", "onset_date <= landmark")


def _list(name: str, view: str, fields: dict[str, str]) -> Column:
    members = ", ".join(f"{field}: {kind}" for field, kind in fields.items())
    before = "array()" if name in _LISTS_OF_FORMAT_2 else None
    return Column(name, f"array<struct<{members}>>", f"The rows of the view `{view}`.", before=before)


SUBTYPE_ASSIGNMENT = Table(
    "subtype_assignment",
    "The subtype of one case of one disease.",
    job="subtypes",
    columns=(
        _ANALYSIS_ID,
        MODEL_ID,
        BUILD_ID,
        _PHECODE,
        PERSON_ID,
        Column("subtype", "int", "The most probable subtype. Subtype 1 was the largest when they were fitted."),
        Column("probability", "double", "Its posterior probability."),
        Column("probabilities", "array<double>", "The probability of each subtype, in order."),
        _ONSET_DATE,
        Column("landmark", "date", "The last day that the vector could see. The subtype is not known before it."),
        _VERDICT,
        _FLAGGED,
    ),
    key=("model_id", "phecode", "person_id"),
    rules=(
        Rule("the probability is above 0 and at most 1", "probability > 0 AND probability <= 1"),
        Rule("the subtype is one of those fitted", "subtype BETWEEN 1 AND size(probabilities)"),
        _LANDMARK_FOLLOWS_ONSET,
    ),
    partition=("model_id",),
    every_model=True,
    holds="subtypes",
)

STRATUM_ASSIGNMENT = Table(
    "stratum_assignment",
    "Where one case of a disease without subtypes lies on one axis. Strata are cuts through a continuum.",
    job="subtypes",
    columns=(
        _ANALYSIS_ID,
        MODEL_ID,
        BUILD_ID,
        _PHECODE,
        PERSON_ID,
        Column("axis", "int", "A direction in which the cases vary. Axis 1 has the most variance."),
        Column("stratum", "int", "Counted from the axis's low end. They were about equal in size when fitted."),
        Column("score", "double", "The place on the axis, in standard deviations of the cases that it was fitted on."),
        _ONSET_DATE,
        Column("landmark", "date", "The last day that the vector could see. The stratum is not known before it."),
    ),
    key=("model_id", "phecode", "person_id", "axis"),
    rules=(Rule("axes and strata count from 1", "axis >= 1 AND stratum >= 1"), _LANDMARK_FOLLOWS_ONSET),
    partition=("model_id",),
    every_model=True,
    holds="subtypes",
)

SUBTYPE_RESULT = Table(
    "subtype_result",
    "The latest analysis of one disease with one model.",
    job="subtypes",
    columns=(
        _ANALYSIS_ID,
        MODEL_ID,
        BUILD_ID,
        _PHECODE,
        Column("name", "string", "The disease's name."),
        Column("analysed_at", "timestamp", "When the job started."),
        Column("fitted_by", "string", "The analysis that fitted the mixture: an earlier one after `--assign`."),
        _VERDICT,
        _FLAGGED,
        Column("reason", "string", "The verdict in words."),
        Column("n_subtypes", "int", "Clusters, whatever the verdict. Zero once no case is left."),
        Column("n_cases", "int", "People with the disease."),
        Column("n_assigned", "int", "Those with a coded event by the landmark, and so a vector and a subtype."),
        Column("n_described", "int", "Those in the results: all of them, or a sample of `subtypes.max_cases`."),
        Column("survival_note", "string", "Why all or part of the survival analysis is missing.", nullable=True),
        Column("trajectory_note", "string", "Why the PCA and ANOVA are missing.", nullable=True),
        Column("settings", "string", "The `[subtypes]` settings, as JSON."),
        Column("outcomes", "array<string>", "Those given with `--outcome`. Renewals keep them.", before="array()"),
        *(_list(name, f"subtype_{name}", fields) for name, fields in LISTS.items()),
        *(_list(f"stratum_{name}", f"stratum_{name}", fields) for name, fields in STRATUM_LISTS.items()),
        Column("page", "binary", "The disease's part of the explorer, as gzipped HTML."),
        Column("page_cell_size", "int", "The minimum cell size that `page` was drawn with."),
    ),
    key=("model_id", "phecode"),
    rules=(
        Rule(
            "no more are described than assigned, or assigned than cases", "n_assigned BETWEEN n_described AND n_cases"
        ),
        Rule(
            "the subtypes' sizes add up",
            "aggregate(transform(profile, one -> one.n_cases), 0, (total, n) -> total + n) = n_described",
        ),
        Rule(
            "a corrected p-value is no smaller than the plain",
            "size(filter(enrichment, one -> one.q_value < one.p_value * 0.999999)) = 0",
        ),
        Rule("survival lies between 0 and 1", "size(filter(survival, one -> one.survival NOT BETWEEN 0 AND 1)) = 0"),
    ),
    partition=("model_id",),
    every_model=True,
)

ASSIGNMENTS = (SUBTYPE_ASSIGNMENT, STRATUM_ASSIGNMENT)
TABLES = (*ASSIGNMENTS, SUBTYPE_RESULT)
