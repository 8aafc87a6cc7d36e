"""Call phevec's functions one after another in one Python process, as a notebook would, and watch each call."""

import inspect
import os
import subprocess
import sys
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import psutil

import phevec
from benchmarks.processes import Failed, Run, cpu_times, kill, watch


class Interpreter:
    """What one call imported, and the Spark that it started, are there for the next."""

    def __init__(self, code: Path) -> None:
        self._code = code
        self._process: psutil.Popen | None = None

    def call(self, site: Path, arguments: Sequence[str], limit: float) -> Run:
        """The function that does what these arguments of the command line do."""
        process = self._process = self._process or self._started()
        spent = cpu_times(process)
        self._pipe.send((site / "site.toml", arguments))
        measured = watch(process, lambda: not self._pipe.poll(), limit, spent)
        if measured.was_stopped:
            self.close()
            return measured
        try:
            error = self._pipe.recv()
        except EOFError:
            self.close()
            error = "Python ended during the call."
        if error:
            raise Failed(measured._replace(output=error))
        return measured

    def close(self) -> None:
        if self._process:
            kill(self._process)
        self._process = None

    def _started(self) -> psutil.Popen:
        self._pipe, theirs = Pipe()
        with theirs:
            process = psutil.Popen(
                [sys.executable, "-m", "benchmarks.calls", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=self._code,
                env=os.environ | {"PYTHONPATH": str(self._code)},
            )
        self._pipe.recv()
        return process


def _call(site: Path, arguments: Sequence[str]) -> None:
    from phevec.jobs.cli.arguments import parser

    if arguments == ["load_site"]:
        phevec.load_site(site)
    elif arguments == ["attach"]:
        from phevec.spark import session

        with session(phevec.load_site(site).spark) as spark:
            phevec.attach(spark, site)
    else:
        given = vars(parser().parse_args(arguments))
        function = getattr(phevec, given["module"])
        given |= {name: dict(given.get(name, ())) for name in ("overrides", "parameters")}
        given |= {"site": site, "as_pandas": True}
        function(**{name: given[name] for name in inspect.signature(function).parameters if name in given})


def _serve(pipe: Connection) -> None:
    pipe.send("ready")
    while True:
        site, arguments = pipe.recv()
        try:
            _call(site, arguments)
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}")
        else:
            pipe.send(None)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
