"""Run a job as a scheduler would, in a process of its own, and watch its time and memory."""

import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Run(NamedTuple):
    seconds: float
    python_gb: float
    """The peak resident memory of the driver's Python, which is also the trainer."""
    java_gb: float
    """That of the JVM, which under a local master is also every executor."""
    output: str
    was_stopped: bool = False


def python(*arguments: str | Path, code: Path | None = None, limit: float = math.inf) -> Run:
    """`code` is the checkout whose phevec runs. It is stopped after `limit` seconds."""
    started, peaks = time.perf_counter(), {"python": 0, "java": 0}
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([sys.executable, *arguments], stdout=output, stderr=subprocess.STDOUT, cwd=code)
        while process.poll() is None:
            if time.perf_counter() - started > limit:
                _kill(process)
                return Run(limit, peaks["python"] / 1e9, peaks["java"] / 1e9, "", was_stopped=True)
            with suppress(psutil.Error):
                java = sum(child.memory_info().rss for child in process.children() if child.name() == "java")
                peaks = {"python": max(peaks["python"], process.memory_info().rss), "java": max(peaks["java"], java)}
            # Often enough to time a short command, and seldom enough not to slow a long one.
            time.sleep(min(0.2, (time.perf_counter() - started) / 50))
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise RuntimeError(text)
    return Run(time.perf_counter() - started, peaks["python"] / 1e9, peaks["java"] / 1e9, text)


def _kill(process: psutil.Popen) -> None:
    tree = [process, *process.children(recursive=True)]
    for member in tree:
        with suppress(psutil.Error):
            member.kill()
    psutil.wait_procs(tree, timeout=10)


def command(site: Path, *arguments: str) -> Run:
    return python("-m", "phevec", *arguments, "-c", site)
