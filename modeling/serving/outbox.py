"""What MLflow could not take when a job ended. It waits on disk for the next job that reaches the store."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter

from phevec.modeling.serving.run import RunRecord, milliseconds


class Attachment(BaseModel, frozen=True, ser_json_bytes="base64", val_json_bytes="base64"):
    run_id: str
    name: str
    content: bytes
    made: int = Field(default_factory=milliseconds)

    @property
    def tag(self) -> str:
        """The tag of the run that says when its file of this name was made. A tag's name allows few characters."""
        return f"phevec.attached.{hashlib.sha256(self.name.encode()).hexdigest()[:16]}"


Item = RunRecord | Attachment
_ITEM: TypeAdapter[Item] = TypeAdapter(Attachment | RunRecord)


class Outbox:
    def __init__(self, folder: str, tracking_uri: str | None) -> None:
        self.folder = Path(folder, "unsent", hashlib.sha256((tracking_uri or "").encode()).hexdigest()[:16])

    def put(self, item: Item) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{milliseconds()}-{secrets.token_hex(4)}.tmp"
        draft.write_text(item.model_dump_json(), encoding="utf-8")
        draft.replace(draft.with_suffix(".json"))

    def items(self) -> Iterator[tuple[Path, Item]]:
        """Oldest first, each with its file."""
        for file in sorted(self.folder.glob("*.json")):
            # Another job may have sent it meanwhile.
            with suppress(FileNotFoundError):
                yield file, _ITEM.validate_json(file.read_bytes())
