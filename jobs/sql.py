"""`phevec sql`: query the views; with no query, open a shell."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.serving.site_registry import showing
from phevec.query.collected import to_pandas
from phevec.query.session import QuerySession, queryable
from phevec.query.statements import Parameters, Script

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame

ARGUMENTS: dict[str, dict] = {
    "query": {"nargs": "?", "metavar": "QUERY"},
    "--format": {"choices": ["table", "csv", "json"], "help": "default: table, which shows 100 rows"},
    "-f --file": {"metavar": "FILE", "help": "read the SQL from a file"},
    "--param": {},
    "--model": {"help": "the model or imported vectors that the embedding views show; default: the served model"},
}
IS_RECORDED = False


def sql(
    site: SiteLike,
    query: str | None = None,
    parameters: Parameters | None = None,
    *,
    file: str | Path | None = None,
    model: str | None = None,
    as_pandas: bool = False,
) -> "DataFrame | pd.DataFrame":
    """Run Spark SQL over the published state, and give the last statement's result.

    `parameters` are bound to `:name` markers. With `model`, the embedding views and searches show that one.
    The result is Spark's DataFrame. With `as_pandas` it is that of pandas, and an everyday query starts no Java.
    """
    script = Script.of(query, file, parameters)
    site = load_site(site)
    with QuerySession(showing(queryable(site.warehouse), site.mlflow, model), site.spark) as session:
        if as_pandas:
            return to_pandas(session, script)
        from phevec.spark_conf import analysed_now

        return analysed_now([session.frame(statement, script.parameters) for statement in script.statements][-1])[0]


def command_line(site: Site, **arguments: Any) -> None:
    from phevec.jobs.cli.shell import print_sql

    print_sql(site, **arguments)
