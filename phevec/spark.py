"""Start, connect to or adopt a Spark session that can read Delta, and keep Spark's errors from quoting rows."""

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from types import FrameType
from typing import IO

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession, is_remote

from phevec import s3
from phevec.errors import PhevecError, SetupError
from phevec.limits import limit_behind, memory_limit, memory_ulimit, tight_ulimit
from phevec.settings import S3_FILESYSTEM, SparkSettings
from phevec.spark_conf import is_unreachable, properties
from phevec.spark_connect import connect
from phevec.spark_jars import delta_package, jar_conf, start_with_jars
from phevec.spark_size import size_conf
from phevec.spark_versions import DELTA_EXTENSION, require_delta_jars, require_pyspark, require_supported

SHORT_JOB_JAVA = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m -XX:+UseSerialGC -XX:MetaspaceSize=256m -XX:NewSize=256m"
)
"""A short job never profits from the optimising compiler, and would collect garbage often while its heap grows."""

_FEW_ADDRESSES_JAVA = "-XX:CompressedClassSpaceSize=256m"
_FULL_GPU = "the GPU ran out of memory (run fewer tasks at once, or hide it with an empty CUDA_VISIBLE_DEVICES)"

# Results depend on these, so they hold during a job even in a session that somebody else started.
_JOB_CONF = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
    "spark.sql.variable.substitute": "false",
    "spark.sql.legacy.parameterSubstitution.constantsOnly": "true",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.sources.partitionOverwriteMode": "static",
}


@contextmanager
def session(settings: SparkSettings, spark: SparkSession | None = None) -> Iterator[SparkSession]:
    """`spark`, the running session, or a new one. It stays up afterwards, with its own properties restored."""
    require_pyspark()
    # These two print a failed query's message, which may quote a row.
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).disabled = True
    spark = spark or _running() or _start(settings)
    with _reporting_interrupts(), _reporting_death(spark):
        try:
            require_supported(spark, delta_package())
            with properties(spark, _JOB_CONF):
                yield spark
        except (PySparkException, Py4JError) as error:
            if is_unreachable(error):
                raise SetupError(
                    "The Spark Connect server stopped answering during the job. Run it again when the server is up."
                ) from None
            if os.environ.get("PHEVEC_DEBUG"):
                raise
            raise PhevecError(
                f"Spark failed: {condition_of(error)}. Its full message is withheld because it may quote patient "
                "data; set PHEVEC_DEBUG=1 to see it."
            ) from None


def is_embedded(settings: SparkSettings) -> bool:
    """Whether Spark has only this machine, and nobody chose that. It starts no Java."""
    is_named = settings.master or settings.remote or "spark.master" in settings.conf
    if is_named or any(map(os.environ.get, ("SPARK_REMOTE", "PYSPARK_GATEWAY_PORT"))):
        return False
    if (running := _running()) is None:
        return True
    return not is_remote() and str(running.conf.get("spark.master")).partition("[")[0] == "local"


def _running() -> SparkSession | None:
    with suppress(PySparkException, ImportError):
        return SparkSession.active()
    # A job on Databricks is handed its session, and may start no other.
    return SparkSession.builder.getOrCreate() if "DATABRICKS_RUNTIME_VERSION" in os.environ else None


@contextmanager
def _reporting_death(spark: SparkSession) -> Iterator[None]:
    """Java exits when a task exhausts its heap, and Python sees only a broken connection."""
    try:
        yield
    except Exception:
        if is_remote():
            raise
        try:
            spark.conf.get("spark.master")
        except (ConnectionError, Py4JError):
            raise PhevecError(
                f"Spark's Java process ended during the job, most likely for lack of memory: {_more_memory()}, or run "
                'fewer tasks at once, as with spark.master = "local[4]".'
            ) from None
        raise


@contextmanager
def _reporting_interrupts() -> Iterator[None]:
    """Ctrl-C in the middle of a call to the JVM comes out as an error of that call."""
    handler, pressed = signal.getsignal(signal.SIGINT), False
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def note(number: int, frame: FrameType | None) -> None:
        nonlocal pressed
        pressed = True
        handler(number, frame)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    except Exception:
        if pressed:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, handler)


def text_of(error: BaseException) -> str:
    """The message with its causes, to be searched and never shown."""
    causes = getattr(error, "getStackTrace", None) if is_remote() else None
    return f"{error}\n{causes() if causes else ''}"


def condition_of(error: BaseException) -> str:
    """What went wrong, from a fixed list of phrases and Spark's error class, so never a row's value."""
    text = text_of(error)
    if not is_remote() and (limit := limit_behind(text)):
        return limit
    for sign, meaning in (
        ("No space left on device", "the disk is full"),
        ("CUDA out of memory", _FULL_GPU),
        ("CUDA error: out of memory", _FULL_GPU),
        ("OutOfMemoryError", f"it ran out of memory ({_more_memory()})"),
        ("Permission denied", "it may not read or write a file"),
        ("No module named 'phevec", "phevec is not installed in the executors' Python"),
        ("No module named 'pyarrow", "phevec's dependencies are not installed in the executors' Python"),
        (
            "PYTHON_VERSION_MISMATCH",
            f"the executors' Python is not {sys.version_info[0]}.{sys.version_info[1]}, as this one is",
        ),
        ("[PATH_NOT_FOUND]", "a file or folder is missing where Spark runs"),
        ("S3AFileSystem not found", "it has no connector for S3 (org.apache.hadoop:hadoop-aws)"),
        ("NoAuthWithAWSException", "it found no credentials for S3"),
        ("AccessDeniedException", "it may not read or write a file"),
    ):
        if sign in text:
            return meaning
    return (error.getCondition() if isinstance(error, PySparkException) else None) or type(error).__name__


def _more_memory() -> str:
    if is_remote():
        return "give the server's driver and executors more"
    limit = memory_limit()
    return f"{limit}, so raise that limit, and spark.memory if it is set" if limit else "raise the setting spark.memory"


def _start(settings: SparkSettings) -> SparkSession:
    own_conf = {
        name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in settings.conf.items()
    }
    if url := settings.remote or os.environ.get("SPARK_REMOTE"):
        origin = "spark.remote" if settings.remote else "SPARK_REMOTE"
        return connect(url, origin, {name: value for name, value in own_conf.items() if name != S3_FILESYSTEM})
    conf = {
        "spark.sql.extensions": DELTA_EXTENSION,
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.log.level": settings.log_level,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        # Shuffle files outlive a killed job, outside the warehouse.
        "spark.io.encryption.enabled": "true",
        **_JOB_CONF,
    }
    # Under spark-submit the JVM is already up, with the master, memory and jars of that command.
    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    if not is_submitted:
        _require_java()
        conf |= size_conf(settings) | jar_conf(settings)
        require_delta_jars(conf.get("spark.jars", ""), f"{settings.jars} (setting spark.jars)", delta_package())
        require_delta_jars(",".join(settings.packages), "The setting spark.packages", delta_package())
        if memory_ulimit():
            # By default Java reserves a gigabyte for classes, and glibc 64 MB for each thread.
            conf["spark.driver.defaultJavaOptions"] = _FEW_ADDRESSES_JAVA
            os.environ.setdefault("SPARK_LAUNCHER_OPTS", _FEW_ADDRESSES_JAVA)
            os.environ.setdefault("MALLOC_ARENA_MAX", "2")
        conf |= {"spark.driver.extraJavaOptions": SHORT_JOB_JAVA} if settings.small_data else {}
    conf |= (s3.spark_conf() if S3_FILESYSTEM in own_conf else {}) | own_conf
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    launch = partial(_launch, is_quiet=settings.log_level == "OFF")
    return launch(conf) if is_submitted else start_with_jars(conf, launch)


def _launch(conf: Mapping[str, str], *, is_quiet: bool) -> SparkSession:
    builder = SparkSession.builder.appName("phevec").config(map=dict(conf))
    with tempfile.TemporaryFile() as output:
        try:
            with _divert_output(output) if is_quiet else nullcontext():
                return builder.getOrCreate()
        except (PySparkException, Py4JError, ConnectionError) as error:
            output.seek(0)
            raise SetupError(_explain_start(f"{output.read().decode(errors='replace')}\n{error}")) from None


def _require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    remedy = "Install Java 17 or later (Debian: apt install default-jre-headless), or set JAVA_HOME to one."
    if java is None:
        raise SetupError(
            f"Spark needs Java, and there is none {f'in JAVA_HOME, {home}' if home else 'on PATH'}. {remedy}"
        )
    # Left to itself, Java reserves a quarter of the machine's memory even for this.
    command = [java, "-Xmx32m", _FEW_ADDRESSES_JAVA, "-version"]
    banner = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout
    found = re.search(r'version "(?:1\.)?(\d+)', banner)
    if found is None and (limit := limit_behind(banner)):
        raise SetupError(f"Java did not start: {limit}.")
    if found is None or int(found[1]) < 17:
        raise SetupError(f"{java} is {f'Java {found[1]}' if found else 'not a working Java'}. {remedy}")


@contextmanager
def _divert_output(target: IO[bytes]) -> Iterator[None]:
    """The JVM inherits these descriptors, so its banners never reach the terminal or a query's output."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        for descriptor in saved:
            os.dup2(target.fileno(), descriptor)
        yield
    finally:
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)


def _explain_start(output: str) -> str:
    if limit := limit_behind(output):
        return f"Spark did not start: {limit}."
    unresolved = re.search(r"(?:unresolved dependency|download failed): ([\w.#;-]+)", output)
    if unresolved:
        return (
            f"Spark could not fetch {re.sub('[#;]', ':', unresolved[1])} from Maven. On a closed network, put the jars "
            "in a folder and name it in the setting spark.jars (docs/operations.md)."
        )
    suspect = f": {limit}. Otherwise check" if (limit := tight_ulimit()) else ". Check"
    return f'Spark did not start{suspect} the [spark] settings; --set spark.log_level="WARN" shows its log.'
