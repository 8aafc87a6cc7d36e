"""The folder of MLflow's embedded store. MLflow records absolute paths, and a site may be moved or copied."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True)
class EmbeddedStore:
    folder: Path

    @property
    def artifact_root(self) -> str:
        return (self.folder / "artifacts").as_uri()

    def artifact_uri(self, run_id: str) -> str:
        return f"{self.artifact_root}/{run_id}/artifacts"

    def relocate(self, experiment: str) -> None:
        """Point the recorded paths at this folder, for MLflow's own clients. MLflow has no call that does it."""
        names = {"root": self.artifact_root, "experiment": experiment}
        try:
            with closing(sqlite3.connect(self.folder / "mlflow.db", timeout=60)) as database, database:
                for (former,) in database.execute(_FORMER_ROOTS, names).fetchall():
                    for table, column in _PATH_COLUMNS:
                        database.execute(
                            f"UPDATE {table} SET {column} = :root || substr({column}, length(:former) + 1) "
                            f"WHERE substr({column} || '/', 1, length(:former) + 1) = :former || '/'",
                            names | {"former": former},
                        )
        except sqlite3.OperationalError as error:
            # phevec finds a run's files by `artifact_uri`, so it can still read a copy that it may not write.
            if not error.sqlite_errorname.startswith("SQLITE_READONLY"):
                raise
