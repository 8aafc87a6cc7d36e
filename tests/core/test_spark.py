import os
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest
from py4j.protocol import Py4JError

from phevec import spark_versions
from phevec.driver import collect
from phevec.errors import InputError, PhevecError, SetupError
from phevec.settings import SparkSettings
from phevec.spark import session
from phevec.spark_jars import delta_package

START = """
import sys
from phevec.errors import SetupError
from phevec.settings import SparkSettings
from phevec.spark import session
try:
    with session(SparkSettings(jars=sys.argv[1] or None)):
        pass
except SetupError as error:
    sys.exit(str(error))
"""

LOSE_JAVA = """
import psutil
from phevec.settings import SparkSettings
from phevec.spark import session
with session(SparkSettings(small_data=True)) as spark:
    psutil.Process().children()[0].kill()
    spark.range(1).count()
"""


def start(jars, ulimit="", **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"}
    command = [sys.executable, "-c", START, str(jars)]
    if ulimit:
        command = ["bash", "-c", f'ulimit {ulimit} && exec "$@"', "bash", *command]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True, check=False).stderr


def test_missing_java_gets_the_remedy(tmp_path):
    assert start(tmp_path, PATH=str(tmp_path)).startswith(
        "Spark needs Java, and there is none on PATH. Install Java 17"
    )


def test_an_old_java_is_named(tmp_path):
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_402\"' >&2\n")
    java.chmod(0o755)
    assert "is Java 8. Install Java 17" in start(tmp_path, JAVA_HOME=str(tmp_path))


def test_a_ulimit_is_named_and_not_java_or_the_settings(tmp_path):
    assert "may open only 100 files (raise `ulimit -n`" in start("", "-n 100")
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho '# There is insufficient memory for the Java Runtime Environment to continue.'\n")
    java.chmod(0o755)
    assert "`ulimit -v` allows 16.0 GB" in start("", f"-v {16 * 2**20}", JAVA_HOME=str(tmp_path))


def test_a_jar_folder_without_delta_is_named(tmp_path):
    assert f"{tmp_path} (setting spark.jars) holds no delta-spark" in start(tmp_path)


@pytest.mark.parametrize(
    ("jar", "message"),
    [("delta-spark_2.13-3.2.0", "has Delta 3.2.0, and"), ("delta-spark_4.0_2.13-4.4.1", "4.4.1 for Spark 4.0, not")],
)
def test_a_jar_of_another_delta_is_named(jar, message):
    with pytest.raises(SetupError, match=message):
        spark_versions.require_delta_jars(f"file:/jars/io.delta_{jar}.jar", "The folder", delta_package())


def test_a_running_spark_or_delta_of_another_version_is_named(spark, monkeypatch):
    monkeypatch.setattr(spark_versions, "_accepted", set())
    monkeypatch.setattr(spark_versions, "_OLDEST_DELTA", (4, 99))
    assert delta_package().endswith(f":{version('delta-spark')}")
    with pytest.raises(SetupError, match=f"session has Delta {version('delta-spark')}, and"), session(SparkSettings()):
        pass
    monkeypatch.setattr(spark, "version", "3.5.6")
    with pytest.raises(SetupError, match=r"runs Spark 3\.5\.6, and .* only on Spark 4\.1"), session(SparkSettings()):
        pass


def test_losing_java_is_named_with_its_likely_cause():
    done = subprocess.run([sys.executable, "-c", LOSE_JAVA], capture_output=True, text=True, check=False)
    assert "PhevecError: Spark's Java process ended during the job, most likely for lack of memory" in done.stderr


def test_an_adopted_session_gets_its_time_zone_back(spark):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        with session(SparkSettings()) as adopted:
            assert adopted is spark
            assert adopted.conf.get("spark.sql.session.timeZone") == "UTC"
        assert spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")


def test_a_spark_error_does_not_quote_the_row(spark, monkeypatch, capfd):
    monkeypatch.delenv("PHEVEC_DEBUG", raising=False)
    with pytest.raises(PhevecError, match="CAST_INVALID_INPUT") as caught, session(SparkSettings()):
        spark.range(1).selectExpr("cast(concat('secret', id) AS int)").collect()
    assert "secret" not in str(caught.value) + "".join(capfd.readouterr())
    assert caught.value.__suppress_context__


def test_the_driver_takes_rows_only_up_to_the_limit(spark):
    assert collect(spark.range(3), limit=3, what="people", remedy="").num_rows == 3
    with pytest.raises(InputError, match="more than 3 people"):
        collect(spark.range(4), limit=3, what="people", remedy="")


def test_ctrl_c_that_breaks_a_call_to_the_jvm_is_still_an_interruption(spark):
    def call_that_breaks():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise Py4JError("An error occurred while calling o1.count") from None

    with pytest.raises(KeyboardInterrupt), session(SparkSettings()):
        call_that_breaks()
