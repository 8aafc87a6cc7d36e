"""Show the tasks of whatever stage Spark is running, in a classic session or on Spark Connect."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from phevec.progress import is_shown, progress

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_SECONDS_PER_LOOK = 1.0


class _Stage(NamedTuple):
    number: int
    done: int
    tasks: int


@contextmanager
def showing_stages(spark: "SparkSession") -> Iterator[None]:
    if not is_shown():
        yield
        return
    ended = threading.Event()
    with _running_stages(spark) as running:
        # It is not waited for, since its call to a Java that hangs would hang the job's end.
        threading.Thread(target=_follow, args=(running, ended), daemon=True).start()
        try:
            yield
        finally:
            ended.set()


@contextmanager
def _running_stages(spark: Any) -> Iterator[Callable[[], Iterable[_Stage]]]:
    """A Connect server reports to a handler. A classic session has to be asked."""
    from pyspark.errors import PySparkRuntimeError

    by_query: dict[str | None, list[_Stage]] = {}

    def handler(stages: Any, inflight_tasks: int, operation_id: str | None, done: bool) -> None:
        found = [_Stage(one.stage_id, one.num_completed_tasks, one.num_tasks) for one in stages or () if not one.done]
        by_query[operation_id] = found
        if done:
            del by_query[operation_id]

    try:
        spark.registerProgressHandler(handler)
        is_connect = True
    except PySparkRuntimeError:
        is_connect = False
    if not is_connect:
        yield partial(_active_stages, spark.sparkContext.statusTracker())
        return
    try:
        yield lambda: [stage for stages in [*by_query.values()] for stage in stages]
    finally:
        spark.removeProgressHandler(handler)


def _active_stages(tracker: Any) -> list[_Stage]:
    found = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
    return [_Stage(one.stageId, one.numCompletedTasks, one.numTasks) for one in found]


def _follow(running: Callable[[], Iterable[_Stage]], ended: threading.Event) -> None:
    """The oldest stage, since Spark serves that first."""
    number = None
    # If Java is gone, the job itself says so.
    with suppress(Exception), ExitStack() as showing:
        while not ended.wait(_SECONDS_PER_LOOK):
            stage = min((one for one in running() if one.done < one.tasks), default=None)
            if stage is None or stage.number != number:
                showing.close()
                number = None if stage is None else stage.number
                if stage is not None:
                    shown = showing.enter_context(progress(f"Spark's stage {number}", stage.tasks, "tasks"))
                    shown.restart(stage.done)
            elif stage.done > shown.done:
                shown(stage.done - shown.done)
