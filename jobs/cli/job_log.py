"""A record of how each job of the command line ended. It lies outside the warehouse, which a failure never changes."""

import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import psutil
from pydantic import BaseModel, ValidationError

from phevec.errors import PhevecError
from phevec.failures import explain
from phevec.warehouse.location import Location

_KEPT = 500


class JobRecord(BaseModel, frozen=True):
    """Arguments are not recorded, since they may hold a person id."""

    command: str
    started: datetime
    host: str
    pid: int
    exit_code: int | None = None
    message: str = ""

    @property
    def outcome(self) -> str:
        if self.exit_code is not None:
            return f"failed with exit code {self.exit_code}" if self.exit_code else "succeeded"
        if self.host != socket.gethostname():
            return f"running or killed on {self.host}"
        with suppress(psutil.Error):
            # A process that started later has only been given the same number.
            if psutil.Process(self.pid).create_time() <= self.started.timestamp() + 1:
                return "running"
        return "killed"

    @property
    def failed(self) -> bool:
        return bool(self.exit_code) or self.outcome == "killed"


@contextmanager
def recording(folder: str, command: str) -> Iterator[Callable[[PhevecError], None]]:
    """Gives a function with which a job that returns a result can still be recorded as failed."""
    record = JobRecord(command=command, started=datetime.now(UTC), host=socket.gethostname(), pid=os.getpid())
    log = Location.plain(folder)
    file = log / f"{record.started:%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}.json"

    def save(**changes: object) -> None:
        # A full disk must not stop the prune that would free it, nor hide the job's own error.
        with suppress(OSError):
            file.write(record.model_copy(update=changes).model_dump_json().encode())

    faults: list[PhevecError] = []
    save()
    try:
        yield faults.append
    except (Exception, KeyboardInterrupt) as error:
        exit_code, message = explain(error)
        save(exit_code=exit_code, message=message)
        raise
    exit_code, message = explain(faults[0]) if faults else (0, "")
    save(exit_code=exit_code, message=message)
    with suppress(OSError):
        for old in list(_read(log))[:-_KEPT]:
            old[0].remove()


def records(folder: str) -> list[JobRecord]:
    """Oldest first."""
    return [record for _, record in _read(Location.plain(folder))]


def _read(log: Location) -> Iterator[tuple[Location, JobRecord]]:
    for file in log.children():
        if file.name.endswith(".json"):
            with suppress(ValidationError):
                yield file, JobRecord.model_validate_json(file.read())
