"""The people whom `phevec forget` erased, kept as salted digests so that later builds leave them out."""

import hashlib
import secrets
from bisect import bisect_left
from collections.abc import Iterable
from typing import TYPE_CHECKING

import pyarrow as pa
from pydantic import BaseModel, Field, ValidationError

from phevec.errors import InputError
from phevec.warehouse.location import Location
from phevec.warehouse.table import literal

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Forgotten(BaseModel, frozen=True):
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    digests: tuple[str, ...] = ()
    other_salts: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The digests that were taken over from lists with another salt."""

    @classmethod
    def read(cls, file: Location) -> "Forgotten":
        try:
            return cls.model_validate_json(file.read()) if file.exists() else cls()
        except ValidationError:
            raise InputError(f"{file} is damaged. It says who must stay erased: restore it from a backup.") from None

    @classmethod
    def of_site(cls, own: Location, in_warehouse: Location) -> "Forgotten":
        """Everyone in the site's `own` list or in its warehouse's."""
        # Format 1 kept the list in the warehouse alone, so a site that has moved on may have it only in the first one.
        first = Location(own.path.rpartition("/")[0], own.is_local) / "warehouse" / in_warehouse.name
        return cls.read(in_warehouse).merged(cls.read(own)).merged(cls.read(first))

    def write(self, file: Location) -> None:
        if self.digests and not (file.exists() and Forgotten.read(file) == self):
            file.write(self.model_dump_json().encode())

    def including(self, person_ids: Iterable[int]) -> "Forgotten":
        added = tuple(_digest(self.salt, person_id) for person_id in person_ids)
        return self.merged(Forgotten(salt=self.salt, digests=added))

    def has(self, person_id: object) -> bool:
        return any(_listed(digests, _digest(salt, person_id)) for salt, digests in self._by_salt.items())

    def merged(self, other: "Forgotten") -> "Forgotten":
        mine, theirs = self._by_salt, other._by_salt
        both = {salt: tuple(sorted({*mine.get(salt, ()), *theirs.get(salt, ())})) for salt in mine | theirs}
        salt = next(iter(both), self.salt)
        return Forgotten(salt=salt, digests=both.pop(salt, ()), other_salts=both)

    def mark(self, rows: "DataFrame", person_id: str = "person_id") -> "DataFrame":
        """`rows` with one more column, the boolean `forgotten`. The id column must be a bigint."""
        names = [f"`{name}`" for name in rows.columns]
        rows = rows.selectExpr(*names, "false AS forgotten")
        for salt, digests in self._by_salt.items():
            listed = rows.sparkSession.createDataFrame(pa.table({"_listed": digests})).hint("broadcast")
            rows = rows.selectExpr("*", f"sha2(concat({literal(f'{salt}:')}, string(`{person_id}`)), 256) AS _digest")
            rows = rows.join(listed, rows["_digest"] == listed["_listed"], "left")
            rows = rows.selectExpr(*names, "forgotten OR _listed IS NOT NULL AS forgotten")
        return rows

    @property
    def _by_salt(self) -> dict[str, tuple[str, ...]]:
        return {self.salt: self.digests, **self.other_salts} if self.digests else {}


def _digest(salt: str, person_id: object) -> str:
    return hashlib.sha256(f"{salt}:{person_id}".encode()).hexdigest()


def _listed(ordered: tuple[str, ...], digest: str) -> bool:
    place = bisect_left(ordered, digest)
    return ordered[place : place + 1] == (digest,)
