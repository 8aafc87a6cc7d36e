"""Tables that `phevec evaluate`, `phevec study` and `phevec predict` fill."""

from dataclasses import replace

from phevec.warehouse.table import BUILD_ID, MODEL_ID, PERSON_ID, Column, Rule, Table

_ANALYSIS_ID = Column(
    "analysis_id", "string", "The run of `phevec evaluate` or `study`. Later runs sort after earlier ones."
)
_TASK = Column("task", "string", "A task such as `onset`, a hidden form such as `phenotyping-hidden`, or a study.")
_INDEX_DATE = Column("index_date", "date", "The last day whose events the vectors saw.")

EVALUATION_RESULT = Table(
    "evaluation_result",
    "One figure of one model in one analysis. `metric` and the views beside it show the current ones by kind.",
    job="evaluate",
    columns=(
        _ANALYSIS_ID,
        BUILD_ID,
        Column("study_id", "string", "Equal for analyses with the same build, index date and settings."),
        Column("settings", "string", "The [evaluate] settings, as JSON."),
        _TASK,
        Column(
            "protocol",
            "string",
            "How probes were fitted.",
            values=("held-out", "cross-validation", "cross-validation-no-covariates"),
        ),
        _INDEX_DATE,
        MODEL_ID,
        Column("method", "string", "The model's method."),
        Column("tokens", "string", "What the model reads: codes, phecodes, categories, lineage or unknown input."),
        Column("is_baseline", "boolean", "Whether the model served as `boosting`, `counts` or `demographics`."),
        Column(
            "kind",
            "string",
            "What sort of figure it is.",
            values=("target", "summary", "subgroup", "difference", "calibration", "decision", "few-label"),
        ),
        Column("target", "string", "The phecode or outcome, or null for a figure over all targets.", nullable=True),
        Column("factor", "string", "What divides the figure, such as `sex` or `category`.", nullable=True),
        Column("level", "string", "The factor's value.", nullable=True),
        Column("against", "string", "For a difference, the baseline or model_id that is subtracted.", nullable=True),
        Column("name", "string", "The metric, such as `auroc`."),
        Column("value", "double", "Its value on test people."),
        Column("lower", "double", "Lower limit of its 95% interval.", nullable=True),
        Column("upper", "double", "Upper limit of its 95% interval.", nullable=True),
        Column("n_cases", "bigint", "Test cases.", nullable=True),
        Column("n_controls", "bigint", "Test controls.", nullable=True),
        Column("n_targets", "int", "Targets behind a mean or a median.", nullable=True),
        Column("p_value", "double", "For a difference, two-sided.", nullable=True),
        Column("q_value", "double", "The p-value after allowing for every target.", nullable=True),
        Column("verdict", "string", "For a difference.", nullable=True, values=("better", "worse", "unclear")),
    ),
    key=("analysis_id", "task", "protocol", "model_id", "kind", "target", "factor", "level", "against", "name"),
    rules=(
        Rule("the value is finite", "abs(value) < double('inf')"),
        Rule("the interval holds the value", "value BETWEEN lower AND upper"),
        Rule("an AUROC lies between 0 and 1", "name <> 'auroc' OR kind = 'difference' OR value BETWEEN 0 AND 1"),
    ),
    may_be_empty=False,
)

ATTRITION = Table(
    "attrition",
    "One step from everyone in the warehouse to the people on whom a target is studied.",
    job="evaluate",
    columns=(
        _ANALYSIS_ID,
        _TASK,
        Column("target", "string", "Null for the first steps, which all targets share.", nullable=True),
        Column("step", "int", "The order. Step 0 is everyone."),
        Column("reason", "string", "Why people are removed, or why the target is skipped."),
        Column("n_removed", "bigint", "People removed, over all splits."),
        Column("n_remaining", "bigint", "People left."),
        Column("n_entries", "bigint", "Their rows: in a study, a person can have several.", before="n_remaining"),
        Column("skipped", "boolean", "True on the last step of a target that is not scored."),
    ),
    key=("analysis_id", "task", "target", "step"),
    rules=(Rule("no count is negative", "n_removed >= 0 AND n_remaining >= 0"),),
    may_be_empty=False,
)

PREDICTION = Table(
    "prediction",
    "One person's risk of one target, from one model's probe.",
    job="predict",
    columns=(
        MODEL_ID,
        BUILD_ID,
        Column("analysis_id", "string", "The analysis that fitted the probe."),
        _TASK,
        PERSON_ID,
        Column("target", "string", "The phecode or outcome. In a study, OUTCOME@DAYS."),
        _INDEX_DATE,
        Column("risk", "double", "The predicted probability."),
    ),
    key=("model_id", "task", "index_date", "target", "person_id"),
    rules=(Rule("the risk is a probability", "risk BETWEEN 0 AND 1"),),
    holds="risks",
)

EVALUATION_PREDICTION = replace(
    PREDICTION,
    name="evaluation_prediction",
    row="One test person's risk of one of the commonest targets, as an evaluation measured it. It is not for care.",
    job="evaluate",
    holds=None,
)

STUDY_CHECK = Table(
    "study_check",
    "One figure of a frozen study, on the people who have entered its target since it was fitted.",
    job="study NAME --check",
    columns=(
        _ANALYSIS_ID,
        BUILD_ID,
        Column("study", "string", "The study."),
        MODEL_ID,
        Column("entered_after", "date", "These people entered after this day. Null if all were new.", nullable=True),
        Column("outcome", "string", "The outcome."),
        Column("days", "int", "The horizon."),
        Column("name", "string", "The metric.", values=("auroc", "calibration_slope", "calibration_intercept")),
        Column("expected", "double", "The AUROC on the study's own test people, a slope of 1 or an intercept of 0."),
        Column("value", "double", "Its value now."),
        Column("lower", "double", "Lower limit of its 95% interval."),
        Column("upper", "double", "Upper limit of its 95% interval."),
        Column("n_cases", "bigint", "Cases among them."),
        Column("n_controls", "bigint", "Controls among them."),
        Column("has_slipped", "boolean", "Whether it is worse than expected, by more than chance and than matters."),
    ),
    key=("analysis_id", "outcome", "days", "name"),
    rules=(Rule("the interval holds the value", "value BETWEEN lower AND upper"),),
)

TABLES = (EVALUATION_RESULT, ATTRITION, STUDY_CHECK, EVALUATION_PREDICTION, PREDICTION)
