"""How long a method's training will take, from the pace of each stage's first steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from phevec.progress import announce, in_words

_FEWEST_STEPS_TO_REHEARSE = 2000


class StageTime(NamedTuple):
    seconds: float
    """Of the work that is left."""
    steps: int = 0
    """Those that are left, counted as `setting` counts them."""
    setting: str = ""
    """The method's setting that limits the steps."""


@dataclass
class Forecast:
    """The trainer reports to it. A method with several stages first rehearses the later ones, for a few steps each."""

    method: str = ""
    """Without one, nothing is rehearsed or said."""
    preset: str = "demo"
    is_quiet: bool = False
    """For the ranks that rehearse beside rank 0."""
    is_rehearsing: bool = False
    _is_by_stage: bool = False
    _stages: dict[str, StageTime] = field(default_factory=dict)
    _announced: set[str] = field(default_factory=set)

    def decide_to_rehearse(self, steps: float) -> bool:
        """For a method with several stages. If they are too short for that, each announces only itself."""
        self._is_by_stage = steps < _FEWEST_STEPS_TO_REHEARSE
        return bool(self.method) and not self._is_by_stage

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """In the block, the trainer stops as soon as it knows its pace."""
        self.is_rehearsing = True
        try:
            yield
        finally:
            self.is_rehearsing = False

    def timed(self, stage: str, time: StageTime) -> None:
        """The first stage that runs in earnest announces itself together with those that were rehearsed."""
        self._stages[stage] = time
        if self.method and not (self.is_rehearsing or self.is_quiet or stage in self._announced):
            self._announced |= self._stages.keys()
            work = f"The stage {stage} of {self.method}" if self._is_by_stage else f"Training {self.method}"
            announce(work, self.seconds, self._advice())

    def ended(self, stage: str) -> None:
        self._stages.pop(stage, None)

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self._stages.values())

    def _advice(self) -> str:
        longest = max((stage for stage in self._stages.values() if stage.setting), key=lambda stage: stage.seconds)
        fewer = max(int(float(f"{longest.steps / 5:.1g}")), 1)
        saved = sum(
            stage.seconds * max(1 - fewer / stage.steps, 0)
            for stage in self._stages.values()
            if stage.setting == longest.setting and stage.steps
        )
        return (
            "It ends sooner if it stops improving. "
            f"With --set methods.{self.method}.{longest.setting}={fewer} it takes {in_words(self.seconds - saved)}."
            + (" --preset demo is made to take minutes." if self.preset != "demo" else "")
        )
