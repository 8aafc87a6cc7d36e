"""Every query of these tests runs on Spark and in process, and must give the same rows or the same error."""

import io
import re

import duckdb
import pytest

from phevec.analytics.cohorts.templates import template_script
from phevec.errors import InputError
from phevec.jobs.cli.output import FORMATS
from phevec.query import library, printed
from phevec.query.definitions import function_statement
from phevec.query.on_spark import explained
from phevec.query.translation.allow_list import allowed_tree
from phevec.query.translation.queries import Translator
from phevec.query.translation.values import Field, declared_type
from phevec.spark_conf import properties
from phevec.warehouse.database import connect

# On a few rows, compiling and re-planning cost far more than they save.
QUICK = {"spark.sql.codegen.wholeStage": "false", "spark.sql.adaptive.enabled": "false"}


class Engines:
    def __init__(self, spark, db):
        self.spark, self.db, self.stored, self.created = spark, db, {}, set()

    def add(self, name, frame, rows=None):
        """A view on both engines. `rows` are the frame's, where they are at hand."""
        frame.createOrReplaceTempView(name)
        fields = [Field(field.name, declared_type(field.dataType.simpleString())) for field in frame.schema]
        self.stored[name] = self.db.keep(frame.toArrow() if rows is None else rows).sql_query(), fields

    def in_process(self, query, parameters=None):
        return Translator(self.db, self.stored.get).translate(allowed_tree(query), parameters or {})

    def on_spark(self, query, parameters=None):
        for name in library.names_used(query):
            if name not in {*self.created, *self.stored}:
                if name in library.functions():
                    self.spark.sql(function_statement(name))
                elif name in ("wrong_sex", "person_covariate", "known_year_embedding"):
                    self.spark.sql(f"CREATE OR REPLACE TEMP VIEW {name} AS {library.derived_views()[name].code}")
                self.created.add(name)
        return self.spark.sql(query, args=parameters)

    def printed(self, query, parameters=None, format="csv"):
        """What `phevec sql` prints in process, and on Spark."""
        (write, options), here, there = FORMATS[format], io.StringIO(), io.StringIO()
        write(printed.from_duckdb(self.in_process(query, parameters), **options), here)
        write(printed.from_spark(self.on_spark(query, parameters), **options), there)
        return here.getvalue(), there.getvalue()


@pytest.fixture(scope="module")
def engines(spark):
    with connect(None) as db, properties(spark, QUICK):
        yield Engines(spark, db)


@pytest.fixture(scope="module")
def views(engines):
    """`views(person="person_id, sex: (1, 'male'), ...")` makes views; other declared columns are null."""

    def make(**tables):
        for name, text in tables.items():
            columns, rows = text.split(":", 1)
            given = [column.strip() for column in columns.split(",")]
            table = next((t for t in library.WHOLE_TABLES.values() if t.name == name), None)
            typed = {column.name: column.type for column in table.columns} if table else {}
            listed = [f"CAST({c if c in given else 'NULL'} AS {kind}) AS {c}" for c, kind in typed.items()]
            listed += [column for column in given if column not in typed]
            engines.add(name, engines.spark.sql(f"SELECT {', '.join(listed)} FROM VALUES {rows} AS t({columns})"))

    return make


@pytest.fixture
def ask(engines):
    """Spark's rows or its error, once DuckDB has given the same."""

    def run(query, parameters=None):
        try:
            with explained():
                frame = engines.on_spark(query, parameters)
                rows = [tuple(row) for row in frame.collect()]
        except InputError as error:
            with pytest.raises(duckdb.Error, match=re.escape(f"phevec: {error}")):
                engines.in_process(query, parameters).relation().fetchall()
            raise
        found = engines.in_process(query, parameters).relation()
        assert (found.columns, sorted(found.fetchall(), key=repr)) == (frame.columns, sorted(rows, key=repr))
        return rows

    return run


@pytest.fixture
def from_template(ask):
    def run(name, **parameters):
        script = template_script(name, parameters)
        return ask(script.statements[0], script.parameters)

    return run
