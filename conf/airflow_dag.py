"""Refresh a phevec site every night. On Sundays and in a run by hand, also retrain, promote and free space.

Copy this file to the dags folder of Airflow 3.3 or later, and set two Airflow variables: `phevec_site`, the path of
the site file, and `phevec_command`, the path of `phevec` in its own Python environment. Every worker must reach both.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.providers.standard.hooks.subprocess import SubprocessHook
from airflow.sdk import DAG, BaseOperator, Variable, task
from airflow.sdk.exceptions import AirflowException, AirflowFailException

RETRAIN_ON_ISO_WEEKDAY = 7
# Another job held the lock (4), a service was away (7), or the job was killed, as when its host is shut down.
# The other codes need a person: the same input would fail again. A candidate that loses is exit code 0.
RETRIED_EXIT_CODES = {4, 7, -9, -15, 137, 143}


class PhevecOperator(BaseOperator):
    """Runs the command that its `task_id` names. Every command is safe to run again."""

    hook: SubprocessHook | None = None

    def execute(self, context: Any) -> None:
        site = Variable.get("phevec_site", None)
        if not site:
            raise AirflowFailException("Set the Airflow variable phevec_site to the path of the site file.")
        self.hook = SubprocessHook()
        try:
            done = self.hook.run_command([Variable.get("phevec_command", "phevec"), self.task_id, "-c", site])
        except (FileNotFoundError, PermissionError):
            raise AirflowFailException("Set the Airflow variable phevec_command to the path of phevec.") from None
        if done.exit_code:
            failure = AirflowException if done.exit_code in RETRIED_EXIT_CODES else AirflowFailException
            raise failure(f"phevec {self.task_id} ended with exit code {done.exit_code}: {done.output}")

    def on_kill(self) -> None:
        if self.hook:
            self.hook.send_sigterm()


@task.short_circuit(retries=0)
def is_time_to_retrain(dag_run: Any = None) -> bool:
    return dag_run.run_type != "scheduled" or dag_run.run_after.isoweekday() == RETRAIN_ON_ISO_WEEKDAY


with DAG(
    "phevec",
    doc_md=__doc__,
    schedule="0 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    # The first delay is Airflow's default_task_retry_delay, five minutes.
    default_args={"retries": 5, "retry_exponential_backoff": 2, "max_retry_delay": timedelta(hours=1)},
) as dag:
    refresh, train, promote, prune = (PhevecOperator(task_id=name) for name in ("refresh", "train", "promote", "prune"))
    refresh >> is_time_to_retrain() >> train >> promote >> prune
