import pytest

from phevec.analytics.cohorts.templates import template_script
from phevec.jobs.sql import explained
from phevec.query import library
from phevec.spark import properties

# On a few rows, compiling and re-planning cost far more than they save.
QUICK = {"spark.sql.codegen.wholeStage": "false", "spark.sql.adaptive.enabled": "false"}


@pytest.fixture
def views(spark):
    """`views(person="person_id, sex: (1, 'male'), ...")` makes temporary views; other declared columns are null."""

    def make(**tables):
        for name, text in tables.items():
            columns, rows = text.split(":", 1)
            given = [column.strip() for column in columns.split(",")]
            table = next((t for t in library.WHOLE_TABLES.values() if t.name == name), None)
            typed = {column.name: column.type for column in table.columns} if table else {}
            listed = [f"CAST({c if c in given else 'NULL'} AS {kind}) AS {c}" for c, kind in typed.items()]
            listed += [column for column in given if column not in typed]
            spark.sql(f"SELECT {', '.join(listed)} FROM VALUES {rows} AS t({columns})").createOrReplaceTempView(name)

    return make


@pytest.fixture
def ask(spark):
    """Runs a query, with the functions that it names, over the temporary views as they are."""
    created = set()

    def run(query, parameters=None):
        for name in library.names_used(query):
            if name in library.functions() and name not in created:
                spark.sql(library.function_statement(name))
                created.add(name)
        with properties(spark, QUICK), explained():
            return [tuple(row) for row in spark.sql(query, args=parameters).collect()]

    return run


@pytest.fixture
def from_template(ask):
    def run(name, **parameters):
        script = template_script(name, parameters)
        return ask(script.statements[0], script.parameters)

    return run
