"""Tables that `phevec import-vectors` fills."""

from phevec.warehouse.table import PERSON_ID, Column, Rule, Table

_MODEL_ID = Column("model_id", "string", "The import, as `name/version`.")

EXTERNAL_EMBEDDING = Table(
    "external_embedding",
    "A person's vector on one day, made elsewhere. phevec cannot vouch for what it saw.",
    job="import-vectors",
    columns=(
        _MODEL_ID,
        Column("build_id", "string", "The build whose people the file was checked against."),
        PERSON_ID,
        Column("vector_date", "date", "Its date in the file, and the first day on which it is used."),
        Column("valid_to", "date", "The last: the day before the next vector, `--max-age-days` on, or 9999-12-31."),
        Column("embedding", "array<float>", "The vector."),
        Column("norm", "double", "Euclidean length of the vector."),
    ),
    key=("model_id", "person_id", "vector_date"),
    rules=(
        Rule("the vector is finite and not zero", "norm > 0 AND norm < double('inf')"),
        Rule("the vector is valid on its own date", "vector_date <= valid_to"),
    ),
    partition=("model_id",),
    is_optional=True,
)

EXTERNAL_AUDIT = Table(
    "external_audit",
    "The rows of one imported file of vectors that were kept, or left out for one reason.",
    job="import-vectors",
    columns=(
        _MODEL_ID,
        Column("outcome", "string", "`kept`, or the reason."),
        Column("n_rows", "bigint", "Rows of the file."),
    ),
    key=("model_id", "outcome"),
    is_optional=True,
)

TABLES = (EXTERNAL_EMBEDDING, EXTERNAL_AUDIT)
