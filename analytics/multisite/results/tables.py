"""Everything that leaves a site, column by column. The files, their checks and their listing derive from this."""

from dataclasses import replace

from phevec.warehouse.table import Column, Table

PROBES = ("frozen", "recalibrated", "refitted", "counts", "demographics")
BASELINES = PROBES[-2:]
PARTITIONS = ("assigned", "refitted")
READINGS = ("itself", "parent", "phecode", "unknown")
MIN_SIMILARITY, MIN_OVERLAP, MIN_MARKERS_KEPT = 0.5, 0.5, 0.75
"""What a subtype needs to replicate."""

_ROUNDED = "rounded up, or `<N` where there are too few"


def _figure(name: str, meaning: str) -> Column:
    return Column(name, "double", meaning, nullable=True)


def _estimate(name: str, meaning: str) -> tuple[Column, Column]:
    return _figure(name, meaning), _figure(f"{name}_se", "Its standard error.")


def _table(name: str, row: str, key: tuple[Column, ...], *columns: Column) -> Table:
    return Table(name, row, "validate", (*key, *columns), tuple(column.name for column in key))


COVERAGE = _table(
    "coverage",
    "How much of the site's coding the model can read.",
    (
        Column("vocabulary", "string", "A code system, or `other` for those that few people have."),
        Column("read_as", "string", "What the model reads in the code's place.", values=READINGS),
    ),
    _figure("share", "Of all the site's events."),
)

UNKNOWN_CODES = _table(
    "unknown_codes",
    "The commonest codes that the model cannot read.",
    (Column("code", "string", "The code, after its vocabulary."),),
    Column("n_people", "string", f"People who have it, {_ROUNDED}."),
)

MODEL_FIGURES = _table(
    "model_figures",
    "How well the model does what it was trained for: recovering codes, knowing a person, predicting the next year.",
    (Column("figure", "string", "Its name, as `phevec train` prints it."),),
    *_estimate("value", "The mean over separate groups of people."),
)

_SCORED = (
    Column("task", "string", "The task, or the name of a study."),
    Column("people", "string", "Who was scored: all of the site, or its test people.", values=("everyone", "test")),
    Column("probe", "string", "The kit's probe as it came, recalibrated or refitted, or a baseline.", values=PROBES),
)
_SCORES = (
    *_estimate("auroc", "Area under the ROC curve."),
    *_estimate("gain_over_counts", "AUROC less that of the site's own code counts, on the same people."),
    *_estimate("gain_over_demographics", "The same against the site's own demographics."),
    *_estimate("calibration_slope", "1 at best. Lower means that risks are too extreme."),
    *_estimate("calibration_intercept", "0 at best. Lower means that risks are too high."),
    _figure("average_precision", "Area under the precision-recall curve."),
    _figure("brier", "Mean squared error of the risks."),
)
_OF_A_STUDY = (
    *_estimate("concordance", "In a study: how often the person with the earlier outcome had the higher risk."),
    _figure("predicted_risk", "In a study: the mean risk, rounded to a step that spans several people."),
    _figure("observed_risk", "In a study: the cumulative incidence at the horizon, rounded likewise."),
)

PREDICTION = _table(
    "prediction",
    "One probe's result for one target. A target with too few cases or controls has no row.",
    (
        *_SCORED,
        Column("target", "string", "A phecode or an outcome. In a study, the outcome, `@` and the horizon in days."),
    ),
    Column("target_name", "string", "What it stands for."),
    Column("n_cases", "string", "Cases, rounded up."),
    Column("n_controls", "string", "Controls, rounded up."),
    *_SCORES,
    *(replace(column, before="NULL") for column in _OF_A_STUDY),
)

PREDICTION_MEANS = _table("prediction_means", "The means of `prediction` over its targets.", _SCORED, *_SCORES)

_SUBTYPE = (
    Column("disease", "string", "The phecode whose cases are divided."),
    Column("partition", "string", "By the kit's mixture, or by one fitted here.", values=PARTITIONS),
    Column("subtype", "string", "Its name within the partition."),
)

SUBTYPES = _table(
    "subtypes",
    "One subtype of one disease, and whether the other partition has it too.",
    _SUBTYPE,
    Column("disease_name", "string", "What the phecode stands for."),
    Column("label", "string", "Its typical comorbidities."),
    Column("verdict", "string", "Whether the partition deserves to be called subtypes."),
    Column("n_cases", "string", f"Cases, {_ROUNDED}. `hidden` protects another subtype's count."),
    Column("match", "string", "The other partition's subtype with the most similar comorbidities.", nullable=True),
    _figure("profile_similarity", "Correlation of the two subtypes' excess in each comorbidity."),
    _figure("overlap", "Cases in both as a share of those in either, from counts that are rounded up."),
    _figure("markers_kept", "Of the comorbidities enriched at the kit's site, the share that are commoner here too."),
    Column("replicates", "string", "The judgement on an assigned subtype.", nullable=True),
    _figure("log_rank_p", "Whether survival differs between the partition's subtypes, to one digit."),
    Column("versus", "string", "The subtype that the hazard ratio compares with.", nullable=True),
    *_estimate("log_hazard_ratio", "Of death, adjusted for onset age, sex, race, ethnicity and care site."),
)

SUBTYPE_ENRICHMENT = _table(
    "subtype_enrichment",
    "One comorbidity in one subtype against the rest. It has figures only where no cell behind them is small.",
    (*_SUBTYPE, Column("comorbidity", "string", "A phecode; one from each family, so that none contains another.")),
    Column("comorbidity_name", "string", "What it stands for."),
    Column("direction", "string", "At a false discovery rate of 5%.", values=("enriched", "depleted", "neither")),
    *_estimate("log_odds_ratio", "Adjusted, and rounded to more than one person could change it by."),
)

SUBTYPE_SURVIVAL = _table(
    "subtype_survival",
    "One point of a Kaplan-Meier curve. Between two points there are no deaths, or at least the minimum.",
    (*_SUBTYPE, Column("years", "double", "Since the landmark.")),
    _figure("survival", "Rounded to a step that spans several people."),
    _figure("lower", "Lower 95% limit."),
    _figure("upper", "Upper 95% limit."),
)

TABLES = (
    COVERAGE,
    UNKNOWN_CODES,
    MODEL_FIGURES,
    PREDICTION_MEANS,
    PREDICTION,
    SUBTYPES,
    SUBTYPE_ENRICHMENT,
    SUBTYPE_SURVIVAL,
)


def phecode_text(phecode: str) -> str:
    """A spreadsheet would make 8 of a bare 008."""
    return f"PHECODE:{phecode}"


def subtype_text(number: int) -> str:
    return f"subtype {number}"
