"""What a container or `ulimit` lets this process use, and which of those limits an error comes from."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_ULIMITS = {"-v": "RLIMIT_AS", "-d": "RLIMIT_DATA", "-n": "RLIMIT_NOFILE", "-u": "RLIMIT_NPROC", "-f": "RLIMIT_FSIZE"}
_FILES_NEEDED = 1024
_NO_THREAD = re.compile(r"create native thread|start new thread|pthread_create failed|fork: (retry: )?Resource temp")
_NO_MEMORY = re.compile(
    r"insufficient memory|Could not (reserve|allocate)|failed to map segment|(Cannot|can't) allocate memory"
    r"|\b(Array|Arrow)?MemoryError|bad_alloc|Out of Memory Error"
)


class MemoryLimit(NamedTuple):
    size: int
    source: str

    def __str__(self) -> str:
        return f"{self.source} allows {self.size / 2**30:.1f} GB"


def memory_limit() -> MemoryLimit | None:
    """The tightest limit, if it is under the machine's memory."""
    found = [MemoryLimit(size, "the container") for size in _cgroup_limits()]
    found += filter(None, [memory_ulimit()])
    return min((limit for limit in found if limit.size < psutil.virtual_memory().total), default=None)


def memory_ulimit() -> MemoryLimit | None:
    """It counts the addresses that a process reserves, which for Java are many more than it uses."""
    found = (MemoryLimit(size, f"`ulimit {flag}`") for flag in ("-v", "-d") if (size := _ulimit(flag)) is not None)
    return min(found, default=None)


def limit_behind(error: str) -> str | None:
    """The limit that an error's text points to, and the way out. It quotes nothing from the text."""
    if "Too many open files" in error:
        return f"it may open only {_ulimit('-n')} files (raise `ulimit -n` to 4096 or more)"
    if "File too large" in error and _ulimit("-f") is not None:
        return "it may not write so large a file (raise `ulimit -f`)"
    lacks_thread, reserved = _NO_THREAD.search(error), memory_ulimit()
    # A thread's stack is memory too.
    if (lacks_thread and reserved) or _NO_MEMORY.search(error):
        limit = reserved or memory_limit()
        return (
            f"it ran out of memory, of which {limit} (raise that limit)" if limit else "the machine ran out of memory"
        )
    return "it may start no more threads (raise `ulimit -u`, or the container's pids limit)" if lacks_thread else None


def tight_ulimit() -> str | None:
    """For a failure to start that names no cause. Java fails in many ways when it cannot open Spark's jars."""
    if (files := _ulimit("-n")) is not None and files < _FILES_NEEDED:
        return limit_behind("Too many open files")
    return f"{limit} (try a higher limit)" if (limit := memory_ulimit()) else None


def _ulimit(flag: str) -> int | None:
    if (resource := getattr(psutil, _ULIMITS[flag], None)) is None:
        return None
    soft = psutil.Process().rlimit(resource)[0]
    return None if soft == psutil.RLIM_INFINITY else soft


def _cgroup_limits() -> list[int]:
    """Of this process's group and all above it, in both versions of cgroups. A container sees its own as the root."""
    files = []
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = PurePosixPath(path.lstrip("/"))
            if not controllers:
                files += [_CGROUPS / above / "memory.max" for above in (group, *group.parents)]
            elif "memory" in controllers.split(","):
                files += [_CGROUPS / "memory" / above / "memory.limit_in_bytes" for above in (group, *group.parents)]
    sizes = []
    for file in files:
        # A group with no limit has no file, or says "max".
        with suppress(OSError, ValueError):
            sizes.append(int(file.read_text()))
    return sizes
