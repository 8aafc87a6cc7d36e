"""Which people's stored vectors still hold, and copies of those for a new build."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial

from phevec.histories import TRAITS
from phevec.modeling.model import Model
from phevec.modeling.serving.embedding_tables import tables_of
from phevec.modeling.serving.vector_files import EARLIER_HASH, VectorFile, vector_file
from phevec.progress import progress
from phevec.threads import side_by_side
from phevec.warehouse.database import Relation, constant
from phevec.warehouse.publish import Publication
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, outside

_ROWS_AT_ONCE = 65_536


class KeptVectors:
    """A `history_hash` needs a person's events in order. Comparing two builds does not, so that comes first."""

    def __init__(self, job: Publication, model_id: str, model: Model) -> None:
        self._job, self._model = job, model
        self._own = f"model_id = {constant(model_id)}"
        db, published = job.db, job.warehouse
        self._now = db.keep(self._digests(db.read(PERSON), db.read(CODE_EVENT)))
        vectors = published.manifest.vectors_of(model_id)
        saw_published_build = vectors is not None and published.manifest.is_current(vectors)
        # Whoever deleted rows by hand may have deleted the published files too.
        is_intact = not any(published.edited_outside(table.name) for table in (PERSON, CODE_EVENT))
        before = (db.read(table, published.stored(table)) for table in (PERSON, CODE_EVENT))
        self._before = self._digests(*before) if saw_published_build and is_intact else self._now.limit(0)

    def people_in_doubt(self) -> Relation:
        """The person_id and any `EARLIER_HASH` of everyone who is not known to be as their vector saw them."""
        query = f"""SELECT person_id, earlier.history_hash AS {EARLIER_HASH}
            FROM {{now}} LEFT JOIN {{earlier}} USING (person_id) LEFT JOIN {{before}} AS old USING (person_id)
            WHERE (now.digest = old.digest AND now.n_events = earlier.n_events) IS NOT TRUE"""
        earlier = self._earlier(tables_of(self._model)[0])
        return self._job.db.keep(self._job.db.sql(query, now=self._now, earlier=earlier, before=self._before))

    def files(self, encoded: Relation) -> Iterator[VectorFile]:
        """The stored vectors of everyone who still has an event and is not among `encoded`, under the job's build."""
        db, tables = self._job.db, tables_of(self._model)
        query = """SELECT person_id FROM {earlier} ANTI JOIN {now} USING (person_id)
            UNION ALL SELECT person_id FROM {encoded}"""
        dropped = db.keep(db.sql(query, earlier=self._earlier(tables[0]), now=self._now, encoded=encoded))
        if len(encoded) == len(self._now):
            return
        query = "SELECT * REPLACE ({build_id} AS build_id) FROM {earlier} ANTI JOIN {dropped} USING (person_id)"
        total = sum(len(self._earlier(table)) for table in tables)
        with progress("Copying unchanged vectors", total, "rows") as advance:
            for table in tables:
                rows = db.sql(query, earlier=self._earlier(table), dropped=dropped, build_id=self._job.build.build_id)
                with closing(side_by_side(partial(vector_file, table), db.batches(rows, _ROWS_AT_ONCE))) as files:
                    for file in files:
                        yield file
                        advance(_ROWS_AT_ONCE)

    def _earlier(self, table: Table) -> Relation:
        return self._job.db.read(table).filter(self._own)

    def _digests(self, people: Relation, events: Relation) -> Relation:
        """DuckDB's hash may change with its version, so it is never stored. Events have a key, so none cancel out.

        It can miss a change at the ends of two of a text's eight-byte blocks, so a code also goes in shifted.
        """
        query = f"""SELECT person_id, n_events, hash(events, birth_date, {", ".join(TRAITS)}) AS digest
            FROM {{people}} JOIN (
              SELECT person_id, count(*) AS n_events,
                bit_xor(hash(hash(event_date, vocabulary_id, code, '....' || code, value, unit))) AS events
              FROM {{events}} GROUP BY person_id
            ) USING (person_id)"""
        return self._job.db.sql(query, people=people, events=events.filter(outside(self._model.vocabulary.ignored)))
