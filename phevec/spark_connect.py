"""Open a session on a Spark Connect server. Its URL may hold a token, so a message shows only the host and port."""

import atexit
import logging
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from phevec.errors import SettingsError, SetupError
from phevec.settings import TOKEN_VARIABLE
from phevec.spark_conf import is_unreachable, set_property

log = logging.getLogger(__name__)

# pyspark's own policy waits ten minutes in silence. These wait about 4 and 45 seconds.
_FIRST_RETRIES, _LATER_RETRIES, _LONGEST_PAUSE_MS = 4, 8, 10_000
_REFUSALS = ("UNAUTHENTICATED", "PERMISSION_DENIED")


def connect(url: str, origin: str, conf: Mapping[str, str]) -> SparkSession:
    """`origin` names where the URL came from. The session ends with this process."""
    # gRPC would print notes of its own whenever a program is started.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    warnings.filterwarnings("ignore", r"\[RETRIES_EXCEEDED\]")
    found = re.fullmatch(r"(sc://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?)(/(;[\w-]+=[^;=]*)*)?", url)
    if found is None:
        raise SettingsError(
            f"{origin} is not a Spark Connect URL. Write it as sc://HOST:PORT, or with parameters as "
            "sc://HOST:PORT/;use_ssl=true;NAME=VALUE, with %3D for any = in a value."
        )
    spark, server = _open(url, origin), found[1]
    try:
        _retry(spark, _FIRST_RETRIES)
        version = spark.version
    except PySparkException as error:
        _close(spark, release=False)
        # pyspark set this, and would take it to mean that the process can start no Spark of its own.
        os.environ.pop("SPARK_CONNECT_MODE_ENABLED", None)
        raise SetupError(_explain(error, server, origin)) from None
    _retry(spark, _LATER_RETRIES)
    # A session that the URL names is somebody's to use again.
    atexit.register(_close, spark, release="session_id=" not in url)
    log.info("Spark %s runs on %s", version, server)
    if locked := [name for name, value in conf.items() if not set_property(spark, name, value)]:
        log.warning("%s does not let a session set %s. Set that on the server.", server, ", ".join(locked))
    return spark


def _open(url: str, origin: str) -> Any:
    try:
        return SparkSession.builder.remote(url).getOrCreate()
    except ImportError:
        raise SetupError(
            "Spark Connect needs phevec's extra `connect`. In phevec's source folder, run: pip install '.[connect]'"
        ) from None
    except (PySparkException, ValueError) as error:
        if "CANNOT_CONFIGURE_SPARK_CONNECT_MASTER" in str(error):
            raise SettingsError(f"{origin} and the variable MASTER both name a Spark. Remove one.") from None
        raise SettingsError(f"pyspark does not accept the URL in {origin}. Check its port and parameters.") from None


def _retry(spark: Any, times: int) -> None:
    from pyspark.sql.connect.client.retries import DefaultPolicy

    spark.client.set_retry_policies([DefaultPolicy(max_retries=times, max_backoff=_LONGEST_PAUSE_MS)])


def _close(spark: Any, *, release: bool) -> None:
    """Releasing stops the session's work and frees the rows that the server holds for it."""
    _retry(spark, 0)
    spark.release_session_on_close = release
    spark.stop()


def _explain(error: Any, server: str, origin: str) -> str:
    if is_unreachable(error):
        return (
            f"No Spark Connect server answers at {server}. Check {origin}, and that the server is up. "
            "With use_ssl=true or a token, it must speak TLS."
        )
    status = error.getGrpcStatusCode().name if hasattr(error, "getGrpcStatusCode") else type(error).__name__
    if status in _REFUSALS:
        return f"{server} refused the login. Give a valid token in the variable {TOKEN_VARIABLE}, or in SPARK_REMOTE."
    return f"{server} did not open a Spark Connect session ({status}). Check {origin}."
