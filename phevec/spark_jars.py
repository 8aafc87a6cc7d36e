"""The jars that Spark needs besides its own: from a folder, or fetched from Maven once."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from filelock import FileLock
from pyspark.sql import SparkSession

from phevec.errors import SetupError
from phevec.settings import SparkSettings
from phevec.spark_versions import SPARK

_DELTA = "4.4.1"

# Delta depends on these. Spark has its own, which come first on the class path.
_IN_SPARK = (
    "com.fasterxml.jackson.core:*",
    "com.google.code.findbugs:jsr305",
    "org.apache.hadoop:hadoop-client-*",
    "org.apache.logging.log4j:log4j-api",
    "org.apache.logging.log4j:log4j-core",
    "org.apache.logging.log4j:log4j-slf4j2-impl",
    "org.apache.parquet:parquet-hadoop",
    "org.locationtech.jts:jts-core",
    "org.roaringbitmap:RoaringBitmap",
    "org.slf4j:slf4j-api",
)


def delta_package() -> str:
    """Maven coordinates of the Delta jar for the supported Spark."""
    return f"io.delta:delta-spark_{SPARK}_2.13:{_DELTA}"


def jar_conf(settings: SparkSettings) -> dict[str, str]:
    if settings.jars is None:
        packages = (delta_package(), *settings.packages)
        return {"spark.jars.packages": ",".join(packages), "spark.jars.excludes": ",".join(_IN_SPARK)}
    jars = sorted(Path(settings.jars).glob("*.jar"))
    missing = [name for name in ("delta-spark", "delta-storage") if not any(name in jar.name for jar in jars)]
    if missing:
        raise SetupError(
            f"{settings.jars} (setting spark.jars) holds no {' or '.join(missing)} jar. Copy in the io.delta and "
            f"io.unitycatalog jars that {delta_package()} needs, or remove the setting to fetch them from Maven."
        )
    return {"spark.jars": ",".join(jar.as_uri() for jar in jars), "spark.jars.packages": ",".join(settings.packages)}


def start_with_jars(conf: Mapping[str, str], start: Callable[[Mapping[str, str]], SparkSession]) -> SparkSession:
    """Ivy's cache is not safe for two at once, so starts that need Ivy take turns. Later ones are given its answer."""
    if not conf.get("spark.jars.packages"):
        return start(conf)
    cache = Path(conf.get("spark.jars.ivy") or Path.home() / ".ivy2.5.2", "phevec")
    asked = sorted((name, value) for name, value in conf.items() if name.startswith("spark.jars"))
    answer = cache / f"{hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16]}.json"
    may_reuse = conf["spark.master"].startswith("local") and not _has_outside_conf()
    with ExitStack() as turn:
        if not (may_reuse and _jars_in(answer)):
            # Nobody can race in a cache that nobody may write.
            with suppress(OSError):
                turn.enter_context(FileLock(cache / "lock"))
        if not (may_reuse and (jars := _jars_in(answer))):
            spark = start(conf)
            if may_reuse:
                with suppress(OSError):
                    answer.write_text(json.dumps(str(spark.conf.get("spark.jars")).split(",")))
            return spark
    return start({**conf, "spark.jars": ",".join(jars), "spark.jars.packages": ""})


def _jars_in(answer: Path) -> list[str]:
    """None unless the answer is whole and every jar is still there."""
    with suppress(OSError, ValueError):
        jars = json.loads(answer.read_text())
        if all(Path(unquote(urlparse(jar).path)).is_file() for jar in jars):
            return jars
    return []


def _has_outside_conf() -> bool:
    """Whether Spark may be told of other jars, which only its own resolution would merge with these."""
    folder = os.environ.get("SPARK_CONF_DIR") or Path(os.environ.get("SPARK_HOME") or os.devnull, "conf")
    return "PYSPARK_SUBMIT_ARGS" in os.environ or Path(folder, "spark-defaults.conf").is_file()
