"""How many people have each kind of record, and in which years."""

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.event_kinds import KIND, KINDS
from phevec.analytics.site_index.state import Coverage, Source
from phevec.warehouse.database import Database

_SOURCES = KINDS | {"visit": "Visits", "death": "Deaths"}


def coverage(db: Database, data: str, min_cell_size: int) -> Coverage:
    cells = Disclosure(min_cell_size)
    # The kinds are numbered, and a person's years are bits, 64 to an era. That leaves few and short rows.
    years = db.keep(
        db.sql(
            f"""WITH codes AS (
              SELECT vocabulary_id, code, list_position({{sources}}, {KIND})::TINYINT AS source, mapped.is_mapped
              FROM (SELECT DISTINCT vocabulary_id, code FROM {{code_week}})
              LEFT JOIN {{code_name}} USING (vocabulary_id, code)
              LEFT JOIN (SELECT DISTINCT vocabulary_id, code, true AS is_mapped FROM {{phecode_map}}) AS mapped
                USING (vocabulary_id, code)
            )
            SELECT source, (year(day) >> 6)::SMALLINT AS era, person_id, count(*) AS n, count(is_mapped) AS n_mapped,
              bit_or(1::UBIGINT << (year(day) & 63)::UBIGINT) AS years
            FROM (
              SELECT source, event_date AS day, person_id, is_mapped
              FROM {{code_event}} JOIN codes USING (vocabulary_id, code)
              UNION ALL SELECT {len(KINDS) + 1}::TINYINT, start_date, person_id, NULL FROM {{visit}}
              UNION ALL SELECT {len(KINDS) + 2}::TINYINT, death_date, person_id, NULL FROM {{person}}
            ) WHERE day IS NOT NULL GROUP BY ALL""",
            sources=list(_SOURCES),
        )
    )
    totals = years.aggregate("source, count(DISTINCT person_id), sum(n), sum(n_mapped)").order("source").fetchall()
    by_year = db.sql(
        """SELECT source, era * 64 + bit AS year, sum(n) FROM {patterns}, range(64) AS bits(bit)
        WHERE (years >> bit::UBIGINT) & 1 = 1 GROUP BY ALL ORDER BY year""",
        patterns=years.aggregate("source, era, years, count(*) AS n"),
    ).fetchall()
    [(n_people, n_coded)] = db.sql(
        "SELECT count(*), (SELECT count(DISTINCT person_id) FROM {person_year_sequence}) FROM {person}"
    ).fetchall()
    sources, mapped = [], ""
    for source, people, n_records, n_mapped in totals:
        kind, is_shown = list(_SOURCES)[source - 1], cells.describes(people)
        shown = {year: cells.rounded_up(n) for own, year, n in by_year if own == source and cells.describes(n)}
        records = cells.count(n_records) if is_shown else ""
        sources.append(Source(name=_SOURCES[kind], people=cells.count(people), records=records, people_by_year=shown))
        mapped = cells.share(n_mapped, n_records) if kind == "diagnosis" and is_shown else mapped
    return Coverage(
        data=data,
        min_cell_size=min_cell_size,
        people=cells.count(n_people),
        people_with_codes=cells.share(n_coded, n_people),
        diagnoses_with_phecode=mapped,
        sources=tuple(sources),
    )
