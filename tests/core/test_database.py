import random
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlglot import exp

from phevec.errors import InputError, PhevecError
from phevec.history_rows import history_rows
from phevec.modeling.serving import history_hash
from phevec.modeling.serving.history_hash import hashed_batch
from phevec.warehouse import history_batches
from phevec.warehouse.database import collect, connect, constant, from_spark_sql
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.location import Location
from phevec.warehouse.table import StoredRows, literal
from phevec.warehouse.tables import TABLES


@pytest.fixture(scope="module")
def db():
    with connect(lambda table: StoredRows([], table.names)) as opened:
        yield opened


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.dates() | st.integers(-(2**63), 2**63 - 1))
def test_a_constant_stays_what_it_is(db, value):
    assert db.sql("SELECT {value}, {values}", value=value, values=[value]).fetchall() == [(value, [value])]


def test_a_float_keeps_every_digit(db):
    values = [0.1, 1 / 3, 1e-300, float("inf"), -float("inf")]
    assert db.connection.sql(f"SELECT {constant(values)}").fetchall() == [(values,)]


def test_a_literal_in_a_rule_means_the_same_in_process(db):
    for text in ["it's", "back\\slash\\", "${x}"]:
        assert db.connection.sql(f"SELECT {from_spark_sql(literal(text))}").fetchall() == [(text,)]


def test_xxhash64_has_sparks_values(spark, db):
    rows = pa.table(
        {"a": [0, -1, 2**63 - 1, None], "b": pa.array([0, -7, None, 5], "int32"), "c": ["", "é" * 40, "x", None]}
    )
    hashes = "xxhash64(a), xxhash64(a, b), xxhash64(a, 'turn'), xxhash64(3, c, a)"
    define_xxhash64(db)
    define_xxhash64(db)
    expected = spark.sql(f"SELECT {hashes} FROM {{rows}}", rows=spark.createDataFrame(rows)).collect()
    assert db.keep(rows).select(hashes).fetchall() == list(map(tuple, expected))


def hashed_frame(histories):
    """As the release wrote `history_hash`, with tests' numbers added."""
    results = ", `values`[i], units[i]" if "values" in histories.columns else ""
    events = f"sort_array(transform(codes, (code, i) -> xxhash64(dates[i], code{results})))"
    return histories.selectExpr(
        "*", f"xxhash64({events}, birth_date, sex, race, ethnicity, deprivation) AS history_hash"
    )


@pytest.mark.parametrize(("value", "at_once"), [(None, 1), (-0.0, 1), (5.4, 128)])
def test_histories_and_their_hashes_are_sparks_whatever_the_batches(spark, db, monkeypatch, value, at_once):
    monkeypatch.setattr(history_hash, "_FEWEST_AT_ONCE", at_once)
    monkeypatch.setattr(history_batches, "_EVENTS_PER_BATCH", 3)
    traits = dict.fromkeys(("split", "sex", "race", "ethnicity", "site", "deprivation"), "x")
    people = pa.Table.from_pylist([{"person_id": n, "birth_date": date(1950, 1, n), **traits} for n in (5, 1, 3, 4)])
    events = pa.Table.from_pylist(
        [
            {"person_id": person, "event_date": date(2020, 1, day), "vocabulary_id": "V", "code": str(day)}
            for day in (3, 1, 2)
            for person in (5, 2, 1, 3)
        ]
    )
    # Person 5 has a number with a unit, 1 has a number alone, and 3 has none.
    tested = events.append_column("value", pa.array([value, None, value] + 9 * [None], pa.float64()))
    tested = tested.append_column("unit", pa.array([None if value is None else "8840"] + 11 * [None], pa.string()))

    def plain(rows):
        lists = ["dates", "codes"] + (["values", "units"] if "values" in rows.column_names else [])
        return {
            row["person_id"]: (row["history_hash"], sorted(zip(*(row[name] for name in lists), strict=True)))
            for row in rows.to_pylist()
        }

    def in_process(events):
        batches = list(map(hashed_batch, history_batches.history_batches(db, db.keep(events), db.keep(people))))
        assert len(batches) == 3
        return plain(pa.Table.from_batches(batches))

    on_spark = hashed_frame(history_rows(spark.createDataFrame(tested), spark.createDataFrame(people))).toArrow()
    found, untested = in_process(tested), in_process(events)
    assert found == plain(on_spark)
    assert {person for person in found if found[person][0] != untested[person][0]} == (
        set() if value is None else {1, 5}
    )


@pytest.mark.parametrize("per_pass", [2, 9, 100])
def test_a_population_comes_whole_and_once_however_its_events_lie_in_files(db, monkeypatch, tmp_path, per_pass):
    monkeypatch.setattr(history_batches, "_EVENTS_PER_PASS", per_pass)
    # Person 2 is in three files, 9 is not asked for, and 7 has only an event that is left out.
    held = [[1, 1, 2], [], [3, 2, 4, 4, 4, 4, 9], [5, 6, 6, 2, 7]]
    for number, ids in enumerate(held):
        columns = {
            "person_id": pa.array(ids, pa.int64()),
            "event_date": pa.array([date(2020, 1, 1)] * len(ids), pa.date32()),
            "vocabulary_id": pa.array(["OUT" if person == 7 else "V" for person in ids], pa.string()),
            "code": pa.array([f"{number}.{row}" for row in range(len(ids))], pa.string()),
            "value": pa.array([7.0 if person == 6 else None for person in ids], pa.float32()),
            "unit": pa.nulls(len(ids), pa.string()),
        }
        pq.write_table(pa.table(columns), tmp_path / f"{number}.parquet")
    events = StoredRows(Location.of(tmp_path).parquet_files(), list(columns))
    people = db.keep(pa.table({"person_id": range(1, 9)}))
    batches = list(history_batches.population_batches(db, events, "vocabulary_id = 'V'", people))
    assert all("values" in batch.column_names for batch in batches)
    assert sorted((row["person_id"], sorted(row["codes"])) for batch in batches for row in batch.to_pylist()) == [
        (1, ["V:0.0", "V:0.1"]),
        (2, ["V:0.2", "V:2.1", "V:3.3"]),
        (3, ["V:2.0"]),
        (4, ["V:2.2", "V:2.3", "V:2.4", "V:2.5"]),
        (5, ["V:3.0"]),
        (6, ["V:3.1", "V:3.2"]),
    ]


def test_a_stream_is_written_whole_while_it_is_still_being_read(monkeypatch, tmp_path):
    monkeypatch.setattr("phevec.warehouse.location._BYTES_AT_ONCE", 2000)
    rows, written = pa.table({"model": ["a/1", "b"] * 500, "n": range(1000)}), []

    def stream():
        for batch in rows.to_batches(100):
            written.append(sum(pq.read_metadata(file).num_rows for file in tmp_path.glob("*/*.parquet")))
            yield batch

    Location.plain(tmp_path).write_parquet(pa.RecordBatchReader.from_batches(rows.schema, stream()), ["model"])
    assert written[-1] >= 700
    assert pq.read_table(tmp_path).sort_by("n").to_pylist() == rows.to_pylist()


def test_too_many_rows_are_refused(db):
    assert collect(db.sql("FROM range(3)"), limit=3, what="people", remedy="").num_rows == 3
    with pytest.raises(InputError, match="more than 2 people"):
        collect(db.sql("FROM range(3)"), limit=2, what="people", remedy="")


def test_an_error_quotes_no_row():
    with pytest.raises(PhevecError, match="ConversionException") as caught, connect(None) as db:
        db.keep(pa.table({"code": ["SECRET"]})).select("code::INT").fetchall()
    assert "SECRET" not in str(caught.value)


VALUES = {
    "int": ("-1", "0", "1", "2", "300"),
    "double": ("-1", "0", "0.5", "1", "2", "'inf'", "'nan'"),
    "date": ("'2020-01-01'", "'2021-01-01'"),
    "string": ("''", "'train'", "'a'"),
    "boolean": ("true", "false"),
}


def values_of(kind):
    """Spark SQL for some values of a type."""
    if kind.this == kind.Type.ARRAY:
        items = values_of(kind.expressions[0])
        return ["array()", *(f"array({one}, {other})" for one, other in zip(items, items[1:] + items[:1], strict=True))]
    if kind.this == kind.Type.STRUCT:
        fields, draw = {field.name: values_of(field.kind) for field in kind.expressions}, random.Random(0)
        rows = (", ".join(f"'{name}', {draw.choice(of)}" for name, of in fields.items()) for _ in range(12))
        return [f"named_struct({row})" for row in rows]
    name = kind.sql("spark").lower()
    like = {"bigint": "int", "float": "double"}.get(name, name)
    return [f"CAST({value} AS {name})" for value in (*VALUES.get(like, ()), "NULL")]


@pytest.mark.parametrize("table", [table for table in TABLES.values() if table.rules], ids=lambda table: table.name)
def test_each_declared_rule_means_the_same_on_both_engines(spark, db, table):
    draw = random.Random(0)
    conditions = [rule.condition for rule in table.rules]
    used = [column for column in table.columns if any(column.name in condition for condition in conditions)]
    offered = {column: values_of(exp.DataType.build(column.type, "spark")) for column in used}
    values = ", ".join(f"({', '.join(map(draw.choice, offered.values()))})" for _ in range(40))
    rows = spark.sql(f"SELECT * FROM VALUES {values} AS t({', '.join(column.name for column in used)})")
    flags = [f"IF(NOT ({condition}), 1, 0)" for condition in conditions]
    found = db.keep(rows.toArrow()).select(", ".join(map(from_spark_sql, flags))).fetchall()
    assert found == list(map(tuple, rows.selectExpr(*flags).collect()))
    assert any(map(any, found))
