"""Run a job as a scheduler would, in a process of its own, and watch the time and memory of its process tree."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    """Of every process in the tree: Python, Java and Spark's Python workers."""
    python_gb: float
    """The peak resident memory of the largest process other than Java."""
    java_gb: float
    """That of the largest JVM, which under a local master is the driver and every executor."""
    output: str
    was_stopped: bool = False

    @property
    def peak_gb(self) -> float:
        return max(self.python_gb, self.java_gb)

    @property
    def times(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.0f} CPU s"

    @property
    def cost(self) -> str:
        return f"{self.times}, {self.peak_gb:.1f} GB"

    @property
    def last_line(self) -> str:
        """Of the output, as it fits a table's cell."""
        return self.output.strip().rpartition("\n")[2].replace("|", "/")[:200]


class Failed(RuntimeError):
    def __init__(self, measured: Run) -> None:
        super().__init__(measured.output)
        self.run = measured


def run(
    *arguments: str | Path,
    cwd: Path | None = None,
    limit: float = math.inf,
    env: Mapping[str, str] | None = None,
    may_go_on: Callable[[], bool] = lambda: True,
) -> Run:
    """The program is stopped after `limit` seconds, or once `may_go_on` says no."""
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(arguments, stdout=output, stderr=subprocess.STDOUT, cwd=cwd, env=env)
        measured = watch(process, lambda: process.poll() is None and may_go_on(), limit, {})
        if was_stopped := process.poll() is None:
            kill(process)
        output.seek(0)
        measured = measured._replace(output=output.read(), was_stopped=was_stopped)
    if process.returncode and not was_stopped:
        raise Failed(measured)
    return measured


def python(*arguments: str | Path, code: Path | None = None, **watching: Any) -> Run:
    """`code` is the checkout whose phevec runs, in Spark's Python workers too."""
    env = os.environ | {"PYTHONPATH": str(code)} if code else None
    return run(sys.executable, *arguments, cwd=code, env=env, **watching)


def command(site: Path, *arguments: str | Path, code: Path | None = None, **watching: Any) -> Run:
    return python("-m", "phevec", *arguments, "-c", site / "site.toml", code=code, **watching)


def watch(
    process: psutil.Process, is_busy: Callable[[], bool], limit: float, spent: Mapping[psutil.Process, float]
) -> Run:
    """Sample a process tree while it is busy. `spent` is its `cpu_times` from before this work."""
    started, cpu, peaks = time.perf_counter(), {}, {False: 0.0, True: 0.0}
    while True:
        goes_on, elapsed = is_busy(), time.perf_counter() - started
        # Java outlives its parent, so the kernel's totals for reaped children would miss it.
        for member in _tree(process):
            with suppress(psutil.Error), member.oneshot():
                is_java, cpu[member] = member.name() == "java", sum(member.cpu_times()[:2]) - spent.get(member, 0)
                peaks[is_java] = max(peaks[is_java], member.memory_info().rss / 1e9)
        if not goes_on or elapsed >= limit:
            return Run(elapsed, sum(cpu.values()), peaks[False], peaks[True], "", goes_on)
        # Often enough to time a short command, and seldom enough not to slow a long one.
        time.sleep(min(0.2, max(0.01, elapsed / 50)))


def cpu_times(process: psutil.Process) -> dict[psutil.Process, float]:
    spent = {}
    for member in _tree(process):
        with suppress(psutil.Error):
            spent[member] = sum(member.cpu_times()[:2])
    return spent


def _tree(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def kill(process: psutil.Process) -> None:
    for member in (tree := _tree(process)):
        with suppress(psutil.Error):
            member.kill()
    psutil.wait_procs(tree, timeout=10)
