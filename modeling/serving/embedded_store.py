"""MLflow's embedded store, read with SQLite and the filesystem, since importing MLflow takes seconds."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phevec.errors import SetupError

# The experiments come last, so that a relocation that was interrupted is done again.
_PATH_COLUMNS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("experiments", "artifact_location"),
)
# An experiment that someone else made in this store keeps its own place.
_FORMER_ROOTS = """
    SELECT DISTINCT artifact_location FROM experiments
    WHERE artifact_location LIKE 'file:%/artifacts' AND artifact_location <> :root
      AND (name = :experiment OR experiment_id IN (
        SELECT experiment_id FROM runs JOIN model_versions ON run_id = run_uuid
        WHERE (model_versions.name, version) IN (SELECT name, version FROM model_version_tags WHERE key = 'build_id')))
"""
_READ_ONLY = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_READONLY_DIRECTORY)
_VERSIONS = """
    SELECT version, run_id, alias FROM model_versions LEFT JOIN registered_model_aliases USING (name, version)
    WHERE name = :name AND current_stage <> 'Deleted_Internal'
"""


@dataclass(frozen=True)
class EmbeddedStore:
    folder: Path

    @property
    def artifact_root(self) -> str:
        return (self.folder / "artifacts").as_uri()

    def artifacts(self, run_id: str) -> Path:
        """Always in this folder, whatever path a moved or copied store has recorded."""
        return self.folder / "artifacts" / run_id / "artifacts"

    def versions(self, name: str) -> list[tuple[int, str, str | None]]:
        """The number and run of each version of a registered model, once for each of its aliases."""
        return self._execute(_VERSIONS, {"name": name})

    def params(self, run_id: str) -> dict[str, str]:
        return dict(self._execute("SELECT key, value FROM params WHERE run_uuid = :run_id", {"run_id": run_id}))

    def relocate(self, experiment: str) -> None:
        """Point the recorded paths at this folder, for MLflow's own clients. MLflow has no call that does it."""
        names = {"root": self.artifact_root, "experiment": experiment}
        for (former,) in self._execute(_FORMER_ROOTS, names):
            for table, column in _PATH_COLUMNS:
                self._execute(
                    f"UPDATE {table} SET {column} = :root || substr({column}, length(:former) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:former) + 1) = :former || '/'",
                    names | {"former": former},
                )

    def _execute(self, statement: str, values: Mapping[str, str]) -> list[Any]:
        """A store whose tables MLflow has yet to create has no rows, and a read-only one stays as it is."""
        if not (file := self.folder / "mlflow.db").exists():
            return []
        try:
            with closing(sqlite3.connect(file, timeout=60)) as database, database:
                return database.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            if str(error).startswith("no such table") or error.sqlite_errorcode in _READ_ONLY:
                return []
            raise SetupError(f"MLflow's store {file} cannot be read: {error}. Check it, or restore it.") from None
