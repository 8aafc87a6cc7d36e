"""The nearest people by the served vectors, as `similar_patients` finds them, and what each pair shares."""

from phevec.analytics.review.records import PackagedName, named_codes
from phevec.analytics.review.rows_by_person import RowsByPerson
from phevec.query.nearest import nearest
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.embeddings import PERSON_EMBEDDING

NEIGHBOURS = 10
_SHARED_SHOWN = 8


def neighbours(db: Database, warehouse: Warehouse, people: Relation, names: PackagedName) -> RowsByPerson | None:
    """None if no dense vectors are served."""
    manifest = warehouse.manifest
    served = manifest.vectors_of(manifest.served_model or "")
    if not (served and manifest.is_current(served) and warehouse.has(PERSON_EMBEDDING)):
        return None
    query = "SELECT person_id, embedding, norm FROM {person_embedding} WHERE model_id = {model_id}"
    vectors = db.sql(query, model_id=served.model_id)
    if not vectors.limit(1).fetchall():
        return None
    found = nearest(db, vectors.join(people, "person_id", "semi"), vectors, NEIGHBOURS)
    pairs = db.keep(db.keep(found).select("subject_id AS person_id, person_id AS neighbour, similarity"))
    return RowsByPerson(_described(db, pairs, people, names), "similarity DESC, neighbour", "neighbours")


def _described(db: Database, pairs: Relation, people: Relation, packaged_name: PackagedName) -> Relation:
    """A pair shares diseases, and codes that have no phecode, such as drugs and abnormal results. The rarest lead."""
    everyone = db.keep(db.sql("SELECT person_id FROM {pairs} UNION SELECT neighbour FROM {pairs}", pairs=pairs))
    query = "SELECT DISTINCT person_id, vocabulary_id, code FROM {code_event} SEMI JOIN {everyone} USING (person_id)"
    held = db.keep(db.sql(query, everyone=everyone))
    return db.sql(
        """WITH events AS (SELECT vocabulary_id, code, sum(n) AS n FROM {code_week} GROUP BY ALL),
        diseases AS (
          SELECT phecode, name, sum(n) AS n
          FROM events JOIN {phecode_map} USING (vocabulary_id, code) JOIN {phecode} USING (phecode) GROUP BY ALL
        ),
        features AS MATERIALIZED (
          SELECT DISTINCT person_id, 'PHECODE:' || phecode AS token, name, n
          FROM {held} JOIN {phecode_map} USING (vocabulary_id, code) JOIN diseases USING (phecode)
          UNION ALL
          SELECT person_id, token, full_name, n
          FROM {held} JOIN {codes} USING (vocabulary_id, code) JOIN events USING (vocabulary_id, code)
          ANTI JOIN {phecode_map} USING (vocabulary_id, code)
          WHERE kind <> 'test' OR result NOT IN ('normal', 'negative')
        ),
        common AS MATERIALIZED (
          SELECT pairs.person_id, neighbour, own.token, own.name, own.n
          FROM {pairs} JOIN features own USING (person_id)
          JOIN features theirs ON theirs.person_id = neighbour AND theirs.token = own.token
        ),
        -- A phecode says no more than a shared one below it, which follows it in alphabetical order.
        specific AS (
          FROM common QUALIFY NOT coalesce(token ^@ 'PHECODE:' AND lead(token) OVER (
            PARTITION BY person_id, neighbour ORDER BY token
          ) ^@ if(contains(token, '.'), token, token || '.'), false)
        )
        SELECT pairs.*, sex, year_of_birth, birth_date, death_date, number, coalesce(n_shared, 0) AS n_shared, shared
        FROM {pairs}
        JOIN (SELECT * RENAME (person_id AS neighbour) FROM {person}) USING (neighbour)
        LEFT JOIN (SELECT person_id AS neighbour, number FROM {people}) USING (neighbour)
        LEFT JOIN (
          SELECT person_id, neighbour, count(*) AS n_shared, list(name ORDER BY n, token)[:{n_shown}] AS shared
          FROM specific GROUP BY ALL
        ) USING (person_id, neighbour)""",
        pairs=pairs,
        people=people,
        held=held,
        codes=named_codes(db, held, packaged_name),
        n_shown=_SHARED_SHOWN,
    )
