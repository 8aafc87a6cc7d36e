"""Tables that `phevec embed` and `phevec refresh` fill."""

from phevec.warehouse.table import BUILD_ID, CODE, MODEL_ID, PERSON_ID, VOCABULARY_ID, Column, Rule, Table

_NORM = Column("norm", "double", "Euclidean length of the vector.")
_NEVER_ZERO = Rule("the vector is finite and not zero", "norm > 0 AND norm < double('inf')")
_DENSE = Column("embedding", "array<float>", "The vector.")
_SPARSE = Column("features", "map<string,float>", "The vector's non-zero entries, by token.")
_DATA_THROUGH = Column("data_through", "date", "Date of the last event that the vector saw.")
_N_EVENTS = Column("n_events", "int", "Coded events behind the vector.")
_HISTORY_HASH = Column("history_hash", "bigint", "Digest of what the model saw, by which `refresh` finds changes.")
_HAS_EVENTS = Rule("the vector saw an event", "n_events > 0")

MODEL = Table(
    "model",
    "One registered model that has results in the warehouse.",
    job="embed",
    columns=(
        MODEL_ID,
        Column("method", "string", "The method."),
        Column("version", "int", "Its version in the MLflow registry."),
        Column("alias", "string", "`champion`, another alias or null, as of the last job.", nullable=True),
        Column("dimension", "int", "Length of its vectors."),
        Column(
            "tokens",
            "string",
            "What it reads. A lineage is a code with its parents and phecodes.",
            values=("codes", "phecodes", "categories", "lineage"),
        ),
        Column("run_id", "string", "The MLflow run that trained it."),
        Column("trained_build_id", "string", "The build that it was trained on."),
    ),
    key=("model_id",),
)

CODE_EMBEDDING = Table(
    "code_embedding",
    "The vector of one code in a model's vocabulary.",
    job="embed",
    columns=(MODEL_ID, BUILD_ID, VOCABULARY_ID, CODE, _DENSE, _NORM),
    key=("model_id", "vocabulary_id", "code"),
    rules=(_NEVER_ZERO,),
    partition=("model_id",),
    every_model=True,
)


def _person_table(name: str, row: str, vector: Column) -> Table:
    return Table(
        name,
        row,
        job="embed",
        columns=(
            MODEL_ID,
            BUILD_ID,
            PERSON_ID,
            _DATA_THROUGH,
            vector,
            _NORM,
            _N_EVENTS,
            Column("n_unknown", "int", "Of those events, the ones whose code the model does not know."),
            _HISTORY_HASH,
        ),
        key=("model_id", "person_id"),
        rules=(_NEVER_ZERO, _HAS_EVENTS),
        partition=("model_id",),
        every_model=True,
        holds="vectors",
    )


def _year_table(name: str, row: str, vector: Column) -> Table:
    return Table(
        name,
        row,
        job="embed",
        columns=(
            MODEL_ID,
            BUILD_ID,
            PERSON_ID,
            Column("year", "int", "Calendar year."),
            _DATA_THROUGH,
            Column("valid_from", "date", "The next 1 January. An earlier date would reveal that no more events came."),
            Column("valid_to", "date", "The day before the person's next vector is valid, or 9999-12-31."),
            vector,
            _NORM,
            _N_EVENTS,
        ),
        key=("model_id", "person_id", "year"),
        rules=(
            _NEVER_ZERO,
            _HAS_EVENTS,
            Rule("the vector is valid only after its data", "data_through < valid_from AND valid_from <= valid_to"),
        ),
        partition=("model_id",),
        every_model=True,
        holds="vectors",
    )


def _entry_table(name: str, row: str, vector: Column) -> Table:
    return Table(
        name,
        row,
        job="embed",
        columns=(
            MODEL_ID,
            BUILD_ID,
            Column("cohort_definition_id", "int", "The cohort."),
            PERSON_ID,
            Column("index_date", "date", "The interval's first day. The vector saw what was known by its end."),
            _DATA_THROUGH,
            vector,
            _NORM,
            _N_EVENTS,
            _HISTORY_HASH,
        ),
        key=("model_id", "cohort_definition_id", "person_id", "index_date"),
        rules=(_NEVER_ZERO, _HAS_EVENTS, Rule("the vector saw no later event", "data_through <= index_date")),
        partition=("model_id", "cohort_definition_id"),
        every_model=True,
        holds="vectors",
        is_optional=True,
    )


PERSON_EMBEDDING = _person_table("person_embedding", "The latest vector of one person who has an event.", _DENSE)
PERSON_YEAR_EMBEDDING = _year_table(
    "person_year_embedding", "A person's vector for one calendar year in which they have an event.", _DENSE
)
PERSON_FEATURE = _person_table("person_feature", "As `person_embedding`, for the sparse methods.", _SPARSE)
PERSON_YEAR_FEATURE = _year_table("person_year_feature", "As `person_year_embedding`, for the sparse methods.", _SPARSE)
ENTRY_EMBEDDING = _entry_table(
    "entry_embedding",
    "A person's vector at the start of one interval of a stored cohort, if anything was known.",
    _DENSE,
)
ENTRY_FEATURE = _entry_table("entry_feature", "As `entry_embedding`, for the sparse methods.", _SPARSE)

REFRESH_RESULT = Table(
    "refresh_result",
    "What `refresh` did for one model on one build.",
    job="refresh",
    columns=(
        BUILD_ID,
        MODEL_ID,
        Column("n_people", "bigint", "People with a vector."),
        Column("n_encoded", "bigint", "Of those, the ones who were new or whose history had changed."),
        Column("unknown_share", "double", "Share of all events whose code the model does not know."),
        Column("training_unknown_share", "double", "The same share among the model's training events."),
        Column("drift", "double", "Distance of the mean vector from training's, over the spread between people."),
    ),
    key=("build_id", "model_id"),
)

VECTOR_TABLES = (CODE_EMBEDDING, PERSON_EMBEDDING, PERSON_YEAR_EMBEDDING, PERSON_FEATURE, PERSON_YEAR_FEATURE)
ENTRY_TABLES = (ENTRY_EMBEDDING, ENTRY_FEATURE)
TABLES = (MODEL, *VECTOR_TABLES, *ENTRY_TABLES, REFRESH_RESULT)
