"""The journal of a real training job: figures go to MLflow, and checkpoints stay in the warehouse."""

from urllib.parse import quote

from phevec.modeling.in_memory import MemoryJournal
from phevec.modeling.registry import Run
from phevec.warehouse.location import Location


class TrainingJournal:
    def __init__(self, run: Run | MemoryJournal, checkpoints: Location, checkpoint_seconds: float) -> None:
        """`checkpoints` must be particular to the data and the settings."""
        self._run = run
        self._checkpoints = checkpoints
        self.checkpoint_seconds = checkpoint_seconds

    def curve(self, name: str, step: int, value: float) -> None:
        self._run.curve(name, step, value)

    def figure(self, name: str, value: float) -> None:
        self._run.figure(name, value)

    def note(self, text: str) -> None:
        self._run.note(text)

    def save_checkpoint(self, name: str, state: bytes) -> None:
        self._file(name).write(state)

    def load_checkpoint(self, name: str) -> bytes | None:
        if not self._file(name).exists():
            return None
        self.note(f"Resumed {name} from the checkpoint of an interrupted run.")
        return self._file(name).read()

    def _file(self, name: str) -> Location:
        return self._checkpoints / f"{quote(name, safe='')}.safetensors"
