"""The journal of a real training job: figures go to MLflow, and checkpoints stay in the warehouse."""

from urllib.parse import quote

from phevec.modeling.model import FILES, Model
from phevec.modeling.serving.run import Run, RunRecord
from phevec.modeling.training.forecast import Forecast
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.warehouse.location import Location


class TrainingJournal:
    def __init__(
        self, run: Run | MemoryJournal, checkpoints: Location, checkpoint_seconds: float, forecast: Forecast
    ) -> None:
        """`checkpoints` is a folder that only runs on the same data and settings share."""
        self.curve, self.figure, self.note = run.curve, run.figure, run.note
        self._checkpoints, self.checkpoint_seconds, self.forecast = checkpoints, checkpoint_seconds, forecast

    def save_checkpoint(self, name: str, state: bytes) -> None:
        self._file(name).write(state)

    def load_checkpoint(self, name: str) -> bytes | None:
        if not self._file(name).exists():
            return None
        self.note(f"Resumed {name} from the checkpoint of an interrupted run.")
        return self._file(name).read()

    def _file(self, name: str) -> Location:
        return self._checkpoints / f"{quote(name, safe='')}.safetensors"


class FinishedModel:
    """The last checkpoint: a model that is trained and not yet registered, with its run."""

    def __init__(self, checkpoints: Location) -> None:
        self._folder = checkpoints / "finished"
        self._record = self._folder / "run.json"

    def exists(self) -> bool:
        return self._record.exists()

    def save(self, model: Model, record: RunRecord) -> None:
        for name, content in model.to_files().items():
            (self._folder / name).write(content)
        # Written last: it marks the model as whole.
        self._record.write(record.model_dump_json().encode())

    def load(self) -> tuple[Model, RunRecord]:
        model = Model.from_files({name: (self._folder / name).read() for name in FILES})
        return model, RunRecord.model_validate_json(self._record.read())
