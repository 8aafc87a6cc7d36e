"""DuckDB macros for what Spark does otherwise. Where one raises an error, the query goes to Spark."""

from phevec.warehouse.database import Database
from phevec.warehouse.hashing import define_xxhash64

# `[list of one value].apply(lambda ...)[1]` names a value, so that it is computed once.
_MACROS = {
    "nonzero(x)": "CASE WHEN x = 0 THEN error('division by zero') ELSE x END",
    "four_digit_year(x)": "CASE WHEN x NOT BETWEEN '0001-01-01' AND '9999-12-31' THEN error('far date') ELSE x END",
    # Beyond these letters, Java changes case by rules that DuckDB lacks.
    "latin(x)": r"CASE WHEN regexp_matches(x, '[^\x00-\xde\xe0-\xff\x{2010}-\x{2027}]') THEN error('case') ELSE x END",
    # Where two shortest spellings are equally near, DuckDB adds the digit 5, and Java takes the even one.
    "shortest_digits(x)": """CASE WHEN trunc(x * pow(2, 26)) <> x * pow(2, 26) THEN CAST(x AS VARCHAR) ELSE
        [CAST(x AS VARCHAR)].apply(lambda s: CASE WHEN regexp_matches(s, '[.][0-9]+5$') THEN
            [printf('%.' || (length(s) - strpos(s, '.') - 1) || 'f', x)]
            .apply(lambda t: if(cast_to_type(t, x) = x, t, s))[1]
        ELSE s END)[1]
    END""",
    # The same digits, in the form 1.5E-5.
    "java_scientific(x)": """
        [regexp_extract(shortest_digits(x), '([0-9]+)\\.?([0-9]*)e?(.*)', ['whole', 'part', 'power'])].apply(lambda n:
            regexp_replace(regexp_replace(trim(n.whole || n.part, '0'), '^.', '\\0.'), '\\.$', '.0') || 'E'
            || (coalesce(TRY_CAST(n.power AS INT), 0) + length(ltrim(n.whole || n.part, '0')) - length(n.part) - 1)
        )[1]""",
    "java_number(x)": """CASE
        WHEN x IS NULL OR abs(x) >= 1e-3 AND abs(x) < 1e7 OR x = 0 THEN shortest_digits(x)
        WHEN isnan(x) THEN 'NaN'
        WHEN isinf(x) THEN if(x < 0, '-Infinity', 'Infinity')
        WHEN abs(x) >= pow(2, if(typeof(x) = 'FLOAT', 24, 53)) THEN error('Java 17 prints more digits than it needs')
        ELSE if(x < 0, '-', '') || java_scientific(x)
    END""",
    "json_number(x)": """CASE WHEN isfinite(x) THEN java_number(x) ELSE '"' || java_number(x) || '"' END""",
    # Spark calls StrictMath.exp, whose last digit can differ from the C library's. This is its polynomial in
    # r = x - k ln 2, with ln 2 in a high and a low part.
    "strict_exp(x)": """CASE WHEN abs(x) > 700 THEN error('range') WHEN abs(x) < pow(2, -28) THEN 1 + x ELSE
        [{'v': x, 'k': if(abs(x) < 0.3465735912322998e0, 0, trunc(1.44269504088896338700e0 * x + sign(x) * 0.5e0))}]
        .apply(lambda a: {
            'k': a.k, 'hi': a.v - a.k * 6.93147180369123816490e-1, 'lo': a.k * 1.90821492927058770002e-10
        })
        .apply(lambda b: struct_insert(b, r := b.hi - b.lo, t := (b.hi - b.lo) * (b.hi - b.lo)))
        .apply(lambda d: struct_insert(d, c := d.r - d.t * (1.66666666666666019037e-1
            + d.t * (-2.77777777770155933842e-3 + d.t * (6.61375632143793436117e-5
            + d.t * (-1.65339022054652515390e-6 + d.t * 4.13813679705723846039e-8))))
        ))
        .apply(lambda e: (1 - ((e.lo - (e.r * e.c) / (2 - e.c)) - e.hi)) * pow(2, e.k))[1]
    END""",
}


def define_macros(db: Database, sql: str) -> None:
    """Only those that `sql` calls, since each takes time."""
    if "xxhash64(" in sql:
        define_xxhash64(db)
    for signature, body in _MACROS.items():
        if f"{signature.partition('(')[0]}(" in sql:
            define_macros(db, body)
            db.connection.execute(f"CREATE MACRO IF NOT EXISTS {signature} AS {body}")
