"""Run a job as a scheduler would, in a process of its own, and watch the time and memory of its process tree."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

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


def run(
    *arguments: str | Path, cwd: Path | None = None, limit: float = math.inf, env: Mapping[str, str] | None = None
) -> Run:
    """The program is stopped after `limit` seconds."""
    started, cpu, peaks = time.perf_counter(), {}, {False: 0.0, True: 0.0}
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(arguments, stdout=output, stderr=subprocess.STDOUT, cwd=cwd, env=env)
        while process.poll() is None and (elapsed := time.perf_counter() - started) < limit:
            # Java outlives its parent, so the kernel's totals for reaped children would miss it.
            for member in _tree(process):
                with suppress(psutil.Error), member.oneshot():
                    is_java, cpu[member] = member.name() == "java", sum(member.cpu_times()[:2])
                    peaks[is_java] = max(peaks[is_java], member.memory_info().rss / 1e9)
            # Often enough to time a short command, and seldom enough not to slow a long one.
            time.sleep(min(0.2, max(0.01, elapsed / 50)))
        seconds = time.perf_counter() - started
        if was_stopped := process.poll() is None:
            _kill(process)
        output.seek(0)
        text = output.read()
    if process.returncode and not was_stopped:
        raise RuntimeError(text)
    return Run(seconds, sum(cpu.values()), peaks[False], peaks[True], text, was_stopped)


def python(*arguments: str | Path, code: Path | None = None, limit: float = math.inf) -> Run:
    """`code` is the checkout whose phevec runs, in Spark's Python workers too."""
    env = os.environ | {"PYTHONPATH": str(code)} if code else None
    return run(sys.executable, *arguments, cwd=code, limit=limit, env=env)


def command(site: Path, *arguments: str | Path, code: Path | None = None, limit: float = math.inf) -> Run:
    return python("-m", "phevec", *arguments, "-c", site / "site.toml", code=code, limit=limit)


def _tree(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return []


def _kill(process: psutil.Process) -> None:
    for member in (tree := _tree(process)):
        with suppress(psutil.Error):
            member.kill()
    psutil.wait_procs(tree, timeout=10)
