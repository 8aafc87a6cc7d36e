"""Get a model's weights to the executors. Spark Connect refuses a plan, closures included, of more than 128 MB."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pyspark.sql import is_remote

from phevec.warehouse.location import Location

if TYPE_CHECKING:
    from phevec.warehouse.publish import Publication

MAX_BYTES_IN_PLAN = 32 * 2**20


def parcel(job: "Publication", content: bytes) -> Any:
    """For a closure: it is `content` once an executor has unpickled it. A large one goes by way of the warehouse."""
    if len(content) <= MAX_BYTES_IN_PLAN or not is_remote():
        return content
    file = job.scratch_folder() / "parcel"
    file.write(content)
    return _Stored(file)


def parcels(job: "Publication", files: dict[str, bytes]) -> dict[str, bytes]:
    return {name: parcel(job, content) for name, content in files.items()}


@dataclass(frozen=True)
class _Stored:
    file: Location

    def __reduce__(self) -> tuple[Any, ...]:
        return Location.read, (self.file,)
