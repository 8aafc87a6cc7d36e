"""Runs and their files. What the store cannot take waits in the outbox."""

import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from phevec.modeling.serving.mlflow_api.store import Store, http_status, is_outage, library, retried, unless_missing
from phevec.modeling.serving.outbox import Attachment, Item, Outbox
from phevec.modeling.serving.run import Run, RunRecord, milliseconds

log = logging.getLogger(__name__)

_BACKOFF_FACTOR = 20
"""After a failed call, logging pauses for this many times as long as the call took."""


class Tracking:
    def __init__(self, store: Store) -> None:
        self.store, self._embedded = store, store.embedded
        self._outbox = Outbox(store.settings.folder, store.settings.tracking_uri)
        self._retry_at, self._has_used_outbox = 0.0, False
        self._experiment_id: str | None = None

    def connect(self) -> None:
        if self._experiment_id is None:
            self._experiment_id = self.store.experiment()
            with suppress(OSError, library().MlflowException):
                self._send_outbox()

    @contextmanager
    def resumed(self, record: RunRecord) -> Iterator[Run]:
        self.connect()
        if record.run_id and not self._has_run(record.run_id):
            record.run_id, record.params_sent, record.metrics_sent = None, 0, 0
        status = "FAILED"
        try:
            yield Run(record, self._offer)
            status = "FINISHED"
        finally:
            record.status, record.ended = status, milliseconds()
            self._send_or_keep(record)

    def send_run(self, record: RunRecord) -> str:
        """Safe to repeat: MLflow ignores a parameter or a metric that it already has."""
        client, entities = self.store.client, library().entities
        if record.run_id is None:
            record.run_id = client.create_run(self._experiment_id, record.started, run_name=record.name).info.run_id
        client.log_batch(
            record.run_id,
            metrics=[entities.Metric(*metric) for metric in record.metrics[record.metrics_sent :]],
            params=[entities.Param(*param) for param in list(record.params.items())[record.params_sent :]],
            tags=[entities.RunTag("mlflow.note.content", "\n\n".join(record.notes))] if record.notes else [],
        )
        record.params_sent, record.metrics_sent = len(record.params), len(record.metrics)
        if record.status:
            client.set_terminated(record.run_id, record.status, record.ended)
        return record.run_id

    def params(self, run_id: str) -> dict[str, str]:
        return self._embedded.params(run_id) if self._embedded else self.store.client.get_run(run_id).data.params

    def attach(self, run_id: str, name: str, content: bytes) -> None:
        if self._embedded:
            file = self._embedded.artifacts(run_id) / "attached" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        else:
            self._send_or_keep(Attachment(run_id=run_id, name=name, content=content))

    def attachments(self, run_id: str, folder: str) -> list[str]:
        if not self._embedded:
            self._send_outbox()
        return self.file_names(run_id, Path("attached", folder).as_posix())

    def file_names(self, run_id: str, folder: str) -> list[str]:
        if self._embedded:
            return sorted(file.name for file in (self._embedded.artifacts(run_id) / folder).glob("*") if file.is_file())
        entries = self._artifacts(run_id).list_artifacts(folder)
        return sorted(Path(entry.path).name for entry in entries if not entry.is_dir)

    def read(self, run_id: str, path: str) -> bytes:
        if self._embedded:
            return (self._embedded.artifacts(run_id) / path).read_bytes()
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self._artifacts(run_id).download_artifacts(path, scratch)).read_bytes()

    def upload(self, run_id: str, folder: Path) -> str:
        """Put a folder among the run's files, and give its place as a version's source."""
        self._artifacts(run_id).log_artifacts(str(folder), folder.name)
        uri = f"{self.artifact_uri(run_id)}/{folder.name}"
        if self.store.settings.registry_uri and uri.startswith("file:"):
            # Unity Catalog's client takes any source but a plain path for its own download, and deletes it.
            return unquote(urlsplit(uri).path)
        return uri

    def artifact_uri(self, run_id: str) -> str:
        if self._embedded:
            return self._embedded.artifacts(run_id).as_uri()
        return self.store.client.get_run(run_id).info.artifact_uri

    def _offer(self, item: Item) -> bool:
        """Whether the store took it. After a failure it backs off, so that the job is not held up."""
        if (started := time.monotonic()) < self._retry_at:
            return False
        try:
            self._send(item)
        except (OSError, library().MlflowException) as error:
            if isinstance(item, Attachment) and not is_outage(error):
                raise
            log.warning("MLflow's store is not taking this job's records. The job goes on, and they are kept.")
            now = time.monotonic()
            self._retry_at = now + _BACKOFF_FACTOR * (now - started)
            return False
        return True

    def _send_or_keep(self, item: Item) -> None:
        if not self._has_used_outbox:
            self._retry_at = 0
        if not self._offer(item):
            self._has_used_outbox = True
            self._outbox.put(item)
            log.warning("Kept %s in %s. The next job that reaches MLflow sends it.", item.name, self._outbox.folder)

    def _send_outbox(self) -> None:
        for file, item in self._outbox.items():
            try:
                if not self._is_outdated(item):
                    self._send(item)
            except (OSError, library().MlflowException) as error:
                if not self._embedded and is_outage(error):
                    raise
                if http_status(error) not in (400, 404):
                    continue
                log.warning("MLflow refuses %s, perhaps because its run was deleted. It is dropped.", item.name)
            file.unlink(missing_ok=True)

    def _is_outdated(self, item: Item) -> bool:
        """Whether another job has attached the same file while this one waited."""
        if isinstance(item, RunRecord):
            return False
        return item.made < int(self.store.client.get_run(item.run_id).data.tags.get(item.tag, 0))

    def _send(self, item: Item) -> None:
        if isinstance(item, RunRecord):
            self.send_run(item)
            return
        path = Path("attached", item.name)
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, path.name).write_bytes(item.content)
            self._artifacts(item.run_id).log_artifact(str(Path(scratch, path.name)), path.parent.as_posix())
        self.store.client.set_tag(item.run_id, item.tag, item.made)

    @retried
    def _has_run(self, run_id: str) -> bool:
        found = unless_missing(self.store.client.get_run, run_id)
        return found is not None and found.info.lifecycle_stage == "active"

    def _artifacts(self, run_id: str) -> Any:
        # The client's own artifact calls remember a place for each run id, which a site shares with its copy.
        return library().artifacts.get_artifact_repository(self.artifact_uri(run_id), self.store.settings.uri)
