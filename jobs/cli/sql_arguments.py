"""The grammar of the commands for analysts. Like the rest of the grammar, it imports nothing heavy."""

import argparse
from collections.abc import Callable
from importlib.resources import files


def add_sql_commands(
    command: Callable[[str, str], argparse.ArgumentParser], pair: Callable[[str], tuple[str, str]]
) -> None:
    sql = command("sql", "query the views; with no query, open a shell")
    sql.add_argument("query", nargs="?", metavar="QUERY")
    sql.add_argument("--format", choices=("table", "csv", "json"), help="default: table, which shows 100 rows")

    cohort = command("cohort", "store a query's result, a template's or an ATLAS table as an OHDSI cohort")
    cohort.add_argument("cohort_id", type=int, metavar="ID", help="its cohort_definition_id")
    cohort.add_argument(
        "query", nargs="?", metavar="QUERY", help="gives subject_id, cohort_start_date and maybe cohort_end_date"
    )
    cohort.add_argument("--template", metavar="NAME", help=f"{_templates()}; with no --param, lists its parameters")
    cohort.add_argument("--import", dest="import_file", metavar="FILE", help="a cohort table in CSV or Parquet")
    cohort.add_argument("--import-cdm", action="store_true", help="read the CDM's own cohort table")
    cohort.add_argument("--source-id", type=int, metavar="ID", help="the cohort to take from the rows; default: ID")
    cohort.add_argument("--name", metavar="TEXT", help="its name in the view cohort_definition")

    for target in (sql, cohort):
        target.add_argument("-f", "--file", metavar="FILE", help="read the SQL from a file")
        target.add_argument(
            "--param", dest="parameters", type=pair, action="append", metavar="NAME=TEXT", help="bind text to :NAME"
        )

    push = command("push", "write cohorts, embeddings or subtypes to a database's results schema, all or nothing")
    push.add_argument("--cohort", dest="cohorts", type=int, action="append", metavar="ID", help="may be repeated")
    push.add_argument("--embeddings", action="store_true", help="the served model's code, person and yearly vectors")
    push.add_argument("--subtypes", action="store_true", help="each case's subtype")
    push.add_argument("--replace", action="store_true", help="replace a cohort there that phevec did not write")

    command("register", "rewrite the script for spark-sql, and the views and functions in the site's catalog")


def _templates() -> str:
    return ", ".join(sorted(file.name.removesuffix(".sql") for file in (files("phevec") / "sql" / "cohorts").iterdir()))
