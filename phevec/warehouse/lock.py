"""One writer at a time."""

import fcntl
import hashlib
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from phevec.errors import LockHeld
from phevec.warehouse.location import Location

LEASE_SECONDS = 300
_RENEW_SECONDS = 30

# A POSIX lock does not keep threads apart, and goes when any handle on its file is closed. So none is opened twice.
_held: dict[Path, threading.Lock] = {}


@contextmanager
def writer_lock(warehouse: Location) -> Iterator[Callable[[], None]]:
    """Gives a function to call before committing, which raises if the lock has been lost."""
    if warehouse.is_local:
        with _file_lock(Path(warehouse.path, "lock"), warehouse):
            yield lambda: None
        return
    # S3 has no locks. A local one settles matters on this host, at once even after a kill, and a lease between hosts.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "phevec" / hashlib.sha256(warehouse.url.encode()).hexdigest()[:16]
    with _file_lock(folder / "lock", warehouse):
        holder = folder / "holder"
        if not holder.exists():
            Location.of(holder).write(secrets.token_hex(8).encode())
        with lease(warehouse, holder.read_text()) as confirm:
            yield confirm


@contextmanager
def lease(warehouse: Location, holder: str) -> Iterator[Callable[[], None]]:
    """Write a claim, then look for rivals. Of two that start together at least one sees the other."""
    own = warehouse / "leases" / holder
    done = threading.Event()

    def confirm() -> None:
        before = own.modified()
        own.write(b"")
        now = own.modified()
        rivals = [other for other in (warehouse / "leases").children() if other.name != holder]
        if any(now - other.modified() < LEASE_SECONDS for other in rivals):
            raise _refusal(warehouse)
        if renewing.is_alive() and (lapsed.is_set() or now - before >= LEASE_SECONDS):
            lapsed.set()
            raise LockHeld(f"This job lost its hold on {warehouse} and published nothing. Run it again.")

    def renew() -> None:
        while not done.wait(_RENEW_SECONDS):
            with suppress(OSError, LockHeld):
                confirm()

    lapsed = threading.Event()
    renewing = threading.Thread(target=renew, daemon=True)
    try:
        confirm()
        renewing.start()
        yield confirm
    finally:
        done.set()
        if renewing.is_alive():
            renewing.join()
        own.remove()


@contextmanager
def _file_lock(path: Path, warehouse: Location) -> Iterator[None]:
    """A POSIX lock, which network file systems honour, and which no child process inherits."""
    if not _held.setdefault(path, threading.Lock()).acquire(blocking=False):
        raise _refusal(warehouse)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise _refusal(warehouse) from None
            yield
    finally:
        _held[path].release()


def _refusal(warehouse: Location) -> LockHeld:
    return LockHeld(f"Another phevec job is writing to {warehouse}. Run this one when it has finished.")
