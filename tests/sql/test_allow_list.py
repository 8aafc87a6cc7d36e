"""Each construct that runs in process prints what Spark prints. Whatever might not is handed over."""

from datetime import date

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from sqlglot import exp

from phevec.query import printed
from phevec.query.translation.allow_list import SYNTAX, allowed_tree
from phevec.query.translation.functions import FOR_USERS, NAMED_AS_CALLED
from phevec.query.translation.values import NeedsSpark

ROWS = r"""
SELECT id, i, b, double(x) AS x, s, date(d) AS d, f, l, timestamp(t) AS t, binary(s) AS bytes,
    map('k"', float(x), 'é', 1F) AS m, array(named_struct('a', double(x), 'b', s), NULL) AS records
FROM VALUES
    (1, 7, 9223372036854775807L, '4.7', 'Ab_c', '2020-02-29', true, array('a', NULL), '2020-01-02 03:04:05.06'),
    (2, -7, -3L, '-2.5', ' Sjögren''s ', '1899-12-31', false, array(), '2020-01-02 00:00:00'),
    (3, 7, 0L, 'NaN', '008', '9999-12-31', true, array('b"'), '1969-12-31 23:59:59.999999'),
    (4, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (5, 0, 2L, '1.005', '', '2020-03-01', false, array('a'), NULL),
    (6, 2, 2L, '-Infinity', '=1,"\\\t\n\u001f', '0001-01-01', true, array(''), NULL),
    (7, 2, 5L, '-0.0', 'ab%c', '2021-01-01', NULL, array('c'), NULL)
AS t(id, i, b, x, s, d, f, l, t)
"""
OTHER = "SELECT * FROM VALUES ('one', 7, 1), ('two', 7, 2), ('none', NULL, 4), ('far', 9, 9) AS u(word, i, id)"
PARAMETERS = {"n": "2", "real": "4.7", "day": "2020-03-01", "yes": "true", "code": "008", "pattern": "_b%"}
PARAMETERS |= {"whole": 2**40, "fraction": 0.1, "born": date(2020, 2, 29), "nothing": None, "truth": False}

EVERY_TYPE = "SELECT *, NULL AS nothing FROM t ORDER BY id"
EXPRESSIONS = """
    i = 7; i == 7; i <> b; i != 7; x < 4.7; x <= 4.7; x > 1e300; x >= i; x = x; x = 0; s < 'a'; i < 2.5
    f AND i > 0 OR NOT f; NOT i = 7 AND f; (f OR i > 0) AND false; s IS NULL; l IS NOT NULL; NOT x IS NULL
    i BETWEEN 0 AND 7; d NOT BETWEEN '2020-01-01' AND DATE '2020-02-29'; i IN (7, NULL); i NOT IN (2, 3000000000)
    s IN ('008', "Ab_c"); x IN (4.7, 0); s LIKE 'a%'; s NOT LIKE '_b_c'; s LIKE '%ö_r%'; s LIKE '=%'; s LIKE :pattern
    i = :n; b > :n; x = :real; d >= :day; f = :yes; s = :code; i IN (:n, 7); i BETWEEN :n AND 7; b < :whole
    :fraction; d = :born; coalesce(:nothing, i); :truth; :code; true; -2147483648; 2147483648; 1e7; -1.5e-4
    i + 1 * 2; 1 + i % 4; i - 2 - 1; i * 3 % 4; b - id; i / 2; 8 / id / 2; -i; -x; x * 0.1; x / 3; i % -4; bigint(i) / 7
    int(:n); int(id * -1e0 / 2); CAST(id / 2 AS bigint); CAST(i AS INTEGER); bigint(i); double(i); double(:real)
    string(x); CAST(d AS string); string(f); date(:day); CAST(:yes AS boolean); CAST(NULL AS date); double(0.1)
    s || i || f; concat(s, '-', d, x); CASE i WHEN 7 THEN 'seven' WHEN NULL THEN 'null' END; if(f, i, b)
    CASE WHEN f THEN x WHEN i > 0 THEN 0.1 ELSE i END; coalesce(x, 0.5, i); least(i, b, 1); greatest(d, date(:day))
    year(d); month(d); day('2020-02-29'); datediff(d, :day); date_add(date(:day), i); abs(i); abs(x); sqrt(i)
    floor(i / 2); ceil(i / 2); round(i / 2); round(if(id IN (3, 6), NULL, x), 2); exp(i); length(s); trim(s)
    lower(s); upper(s); replace(s, 'b', ''); replace(s, '', 'x'); substr(s, 2, 3); substring(s, 5, 99)
    size(l); array_size(records); array_contains(l, 'a'); array_contains(l, s)
    row_number() OVER (ORDER BY x DESC, id); rank() OVER (ORDER BY i)
    dense_rank() OVER (PARTITION BY f ORDER BY i DESC)
    sum(i) OVER (ORDER BY i NULLS LAST); avg(i) OVER (PARTITION BY f); count(*) OVER (); max(x) OVER (PARTITION BY i)
    (SELECT max(word) FROM u); (SELECT id FROM u WHERE false)
"""
QUERIES = [
    *(
        f"SELECT {', '.join(f'{one.strip()} AS c{n}' for n, one in enumerate(group))} FROM t ORDER BY id"
        for lines in [EXPRESSIONS.strip().splitlines()]
        for group in (";".join(lines[start : start + 6]).split(";") for start in range(0, len(lines), 6))
    ),
    # Spark's names for columns that have no AS.
    """SELECT ID, T.`s`, (i), 1, -1, 'it', i + 1, (i - id) * 2, i / 2, i % 2, abs(i), Coalesce(i, 0), least(i, b),
        greatest(i, 1), length(s), lower(s), UPPER(t.s), year(d), month(d), day(d), size(l), datediff(d, d),
        date_add(d, 0), i AS `a "b"`, i Mixed FROM t ORDER BY 1""",
    """SELECT count(*), COUNT(1), count(x), count(DISTINCT I), count_if(f), sum(i), avg(i), min(x), max(x), min(s),
        max(d), max(t), min(f), sum(i) / count(*),
        count(*) FILTER (WHERE f) AS n, avg(i) FILTER (WHERE f) AS m FROM t""",
    "SELECT i, sum(x), avg(x), sum(id / 2), avg(i / 4) FROM t GROUP BY i ORDER BY i",
    "SELECT id, sum(x), avg(x) FROM t GROUP BY id ORDER BY id",
    "SELECT count(*), count_if(f), sum(i), avg(i), max(s) FROM t WHERE false GROUP BY ALL",
    "SELECT f, i + 1 AS j, 'k' AS k, count(*) AS n FROM t GROUP BY ALL ORDER BY n DESC, f DESC, 2 NULLS LAST",
    "SELECT i % 2 AS i, count(*) AS n FROM t GROUP BY i HAVING n > 1 OR max(id) = 2 ORDER BY i, n",
    "SELECT id FROM t WHERE i IN (SELECT i FROM u) AND id NOT IN (SELECT id FROM u) AND true",
    "SELECT id FROM t WHERE id NOT IN (SELECT i FROM u)",
    "SELECT year(d) AS y, f, sum(id) FROM t GROUP BY y, 2 ORDER BY min(id) DESC, y LIMIT int(:n)",
    "SELECT -id AS id, x FROM t ORDER BY x DESC NULLS FIRST, id ASC",
    "SELECT -id AS id, s FROM t ORDER BY f, t.id LIMIT 5",
    "SELECT DISTINCT i, f FROM t ORDER BY i, f",
    "SELECT * EXCEPT (x, l, m, records, t, bytes), u.i AS theirs FROM t LEFT JOIN u USING (i, id) ORDER BY id",
    "SELECT a.*, u.* FROM (SELECT s, id, i FROM t) a INNER JOIN u USING (i) ORDER BY a.id, u.id",
    "SELECT * FROM u LEFT SEMI JOIN t USING (id) LEFT ANTI JOIN t AS v ON v.i = u.id ORDER BY word",
    "SELECT t.id, word FROM t FULL OUTER JOIN u ON t.i = u.i AND f ORDER BY 1, 2",
    """SELECT t.id, u.word, w.id FROM t RIGHT JOIN u ON t.id > u.id + 4 CROSS JOIN u v, u w
        WHERE v.id = 1 ORDER BY 1, 2, 3""",
    "WITH t AS (SELECT i FROM t), v AS (SELECT i + 1 AS i FROM t) SELECT * FROM v UNION SELECT 9 ORDER BY i LIMIT 4",
    "SELECT i FROM t UNION ALL (SELECT b FROM t ORDER BY b DESC LIMIT 1) UNION ALL SELECT NULL ORDER BY 1 DESC",
    """WITH few AS (SELECT * FROM vectors WHERE id < 3 AND dot_product(v, v) > 0)
        SELECT id, cosine_similarity(b => v, a => v) AS c, dot_product(v, NULL) AS d FROM few ORDER BY c, id""",
]


@pytest.fixture(scope="module", autouse=True)
def tables(engines):
    engines.add("t", engines.spark.sql(ROWS))
    engines.add("u", engines.spark.sql(OTHER))
    rng = np.random.default_rng(0)
    numbers = [*rng.normal(size=600) * 10.0 ** rng.integers(-9, 3, 600), 1e-3, 9.99e-4, 1e-5, 0.0, 0.125, 2.675]
    # Some of these lie midway between two shortest spellings.
    numbers += [n / 2**17 for n in range(70_001, 70_041)]
    vectors = [[*rng.normal(size=2) * x, n / 512] for n, x in enumerate(numbers)]
    vectors = pa.array(vectors, pa.list_(pa.float32()))
    rows = pa.table({"id": range(len(numbers)), "x": numbers, "v": vectors})
    engines.add("vectors", engines.spark.createDataFrame(rows), rows)


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_a_query_prints_the_same_on_both_engines(engines, query):
    here, there = engines.printed(query, {name: value for name, value in PARAMETERS.items() if f":{name}" in query})
    assert here == there


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_every_type_prints_the_same_in_every_format(engines, format):
    here, there = engines.printed(EVERY_TYPE, format=format)
    assert here == there


def test_floats_agree_to_the_last_digit(engines):
    here, there = engines.printed(
        """SELECT x, x * 1e9 AS large, v, exp(x / 9) AS e, round(x, 2) AS r, round(x, 6) AS fine, sqrt(abs(x)) AS root,
        dot_product(v, v) AS dot FROM vectors ORDER BY id"""
    )
    assert here.splitlines() == there.splitlines()


def test_every_entry_of_the_allow_list_has_a_case():
    nodes = [node for query in [EVERY_TYPE, *QUERIES] for node in allowed_tree(query).walk()]
    parts = {(type(node), part) for node in nodes for part, value in node.args.items() if value}
    assert set(SYNTAX) == set(map(type, nodes))
    assert {(kind, part) for kind, allowed in SYNTAX.items() for part in allowed.split()} == parts
    calls = [node for node in nodes if isinstance(node, exp.Anonymous)]
    assert set(FOR_USERS) <= {call.name.lower() for call in calls}
    assert {call.name.lower() for call in calls if isinstance(call.parent, exp.Select)} >= NAMED_AS_CALLED


@pytest.mark.parametrize(
    "query",
    [
        # Spark reads these otherwise.
        r"SELECT s LIKE 'Ab\\_c' AS a FROM t",
        "SELECT s LIKE :escaped AS a FROM t",
        "SELECT s = 8 AS a FROM t",
        "SELECT i = :real AS a FROM t",
        "SELECT d = '2020' AS a FROM t",
        "SELECT 1.10 AS a",
        "SELECT i * 1.0 / 3 AS a FROM t",
        "SELECT 'it''s' AS a",
        "SELECT percentile(i, 0.5) AS a FROM t",
        "SELECT i = 7 IS NULL AS a FROM t",
        "SELECT x FROM t GROUP BY x",
        "SELECT exp(x) FROM t",
        "SELECT i FROM t ORDER BY (1)",
        "SELECT i FROM t WHERE id IN ((SELECT i FROM u))",
        "SELECT id NOT IN (SELECT i FROM u) AS a FROM t",
        "SELECT i AS id FROM t GROUP BY i, id HAVING id > 1",
        "SELECT i FROM t WHERE i IN (SELECT id FROM u WHERE word > s)",
        # Spark refuses these, and sqlglot or DuckDB would not.
        "SELECT i AS j FROM t WHERE j > 0",
        "SELECT t FROM u AS t",
        "SELECT id FROM t JOIN u ON true",
        "SELECT DISTINCT i FROM t ORDER BY id",
        "SELECT i FROM t WHERE i",
        "SELECT i FROM t WHERE NULL",
        "SELECT i FROM t GROUP BY i HAVING max(id) > 1 ORDER BY min(id)",
        "SELECT i, FROM t",
        "SELECT i FROM t LIMIT 1, 2",
        "SELECT i FROM t LIMIT :real",
        "SELECT i FROM t LIMIT 1 WHERE f",
        "SELECT i AS 'j' FROM t",
        "SELECT i AS, id FROM t",
        "SELECT i AS :real FROM t",
        "SELECT (i AS bigint) AS a FROM t",
        "SELECT DISTINCT i AS j FROM t ORDER BY i",
        "SELECT i ISNULL FROM t",
        "SELECT count() AS n FROM t",
        "SELECT CAST(i AS text) AS a FROM t",
        "SELECT f = 1 AS a FROM t",
        "SELECT row_number() OVER () AS n FROM t",
        "SELECT id FROM vectors ORDER BY dot_product(v, v)",
        "WITH unused AS (SELECT nothing FROM t) SELECT 1",
        # These are DuckDB's alone.
        "SELECT * FROM read_csv('people.csv')",
        "SELECT * FROM 'people.csv'",
        "SELECT * FROM `people.csv`",
        "SELECT * FROM duckdb_settings()",
        "SELECT * FROM kept_0",
        "SELECT * FROM main.t",
        "SELECT current_setting('threads') AS a",
        "SELECT s.upper() AS a FROM t",
        "SELECT raise_error('phevec: no') AS a",
    ],
)
def test_anything_else_is_left_to_spark(engines, query):
    with pytest.raises(NeedsSpark):
        engines.in_process(query, {"escaped": r"Ab\_c", "real": "4.7"})


@pytest.mark.parametrize(
    "item",
    [
        *("1 / i", "x / 0", "id % i", "b + 1", "i * 2147483647", "sum(b)", "int(b)", "int(x)", "floor(x)"),
        *("b / 1", "round(x)", "exp(x)", "date_add(d, 1)", "upper('ß')", "(SELECT id FROM u)", "i + count(*)"),
    ],
)
def test_where_spark_fails_or_differs_duckdb_stops_before_the_first_row(engines, item):
    with pytest.raises((duckdb.Error, OSError)):
        printed.from_duckdb(engines.in_process(f"SELECT {item} AS a FROM t"))


def test_a_long_result_is_whole_and_its_last_row_can_still_stop_it(engines):
    query = "SELECT 1 / (a.id * 1000 + b.id - {}) AS q FROM vectors a CROSS JOIN vectors b WHERE a.id < 50"
    assert len(list(printed.from_duckdb(engines.in_process(query.format(-1))).rows)) == 50 * 646
    with pytest.raises((duckdb.Error, OSError)):
        printed.from_duckdb(engines.in_process(query.format(49_645)))
