"""What each of the three BERTs reads besides the codes."""

from dataclasses import dataclass
from typing import Literal

from phevec.histories import TRAITS


@dataclass(frozen=True)
class SequenceLayout:
    """The markers around a history's codes, and what is added to each code's embedding."""

    separators: Literal["none", "end", "visits"]
    """Where SEP goes: nowhere, after the last code, or after each visit. With SEP comes CLS at the start."""
    ordinals: tuple[str, ...]
    """Numbers with a learned embedding: any of age, year, visit, position and segment."""
    sinusoidal_visits: bool = False
    traits: tuple[str, ...] = ()


BEHRT = SequenceLayout("visits", ("age", "segment"), sinusoidal_visits=True)
EHR_BERT = SequenceLayout("end", ("age", "visit", "year"), traits=TRAITS)
MED_BERT = SequenceLayout("none", ("visit", "position"))
