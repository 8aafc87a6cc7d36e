"""What tells the three BERTs apart: their inputs, which are fixed, and their sizes, which are settings."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from phevec.modeling.method import BatchFactor, Method, deferred
from phevec.modeling.methods.batches import HeldOutSettings
from phevec.modeling.methods.bert import layouts
from phevec.modeling.methods.bert.layouts import SequenceLayout


class BertSettings(HeldOutSettings):
    """A BERT over the latest codes of a history."""

    layout: ClassVar[SequenceLayout]

    layers: int = Field(6, ge=1)
    """Transformer layers."""
    width: int = Field(288, ge=2, le=2048)
    """Size of a state, and the length of a vector."""
    heads: int = Field(12, ge=1)
    """Attention heads. They must divide the width."""
    feed_forward: int = Field(512, ge=1)
    """Size of a layer's inner states."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Share of states and attention weights dropped in training."""
    max_codes: int = Field(128, ge=2, le=1024)
    """How many of a history's latest codes are read."""
    vector_layer: int = Field(-2, le=-1)
    """The layer whose mean over the codes is the vector: -1 for the last, -2 for the one before."""
    masked_share: float = Field(0.15, gt=0, lt=1)
    """Share of a history's codes to recover, and at least one."""
    learning_rate: float = Field(3e-5, gt=0)
    """AdamW's peak rate. It is reached by a warm-up and then falls linearly."""
    batch_codes: int = Field(4096, ge=1)
    """About how many codes one step reads, so that its time and memory are the same for short and long histories."""
    batch_factor: BatchFactor = None
    epochs: int = Field(100, ge=1)
    """Most passes over the training people."""
    steps: int | None = Field(None, ge=1)
    """Most steps, if they should be limited too."""
    patience: int = Field(5, ge=1)
    """Epochs without a better validation loss that end training."""

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        if self.vector_layer < -self.layers:
            raise ValueError(f"with {self.layers} layers, vector_layer must be from -{self.layers} to -1")
        return self


class BehrtSettings(BertSettings):
    """BEHRT: adds age, an alternating segment and a sinusoidal visit number."""

    layout = layouts.BEHRT


class EhrBertSettings(BertSettings):
    """EHR-BERT: adds age, visit number, calendar year, sex, race, ethnicity and deprivation."""

    layout = layouts.EHR_BERT


class MedBertSettings(BertSettings):
    """Med-BERT: adds visit number and position."""

    layout = layouts.MED_BERT

    width: int = Field(192, ge=2, le=2048)
    """Size of a state, and the length of a vector."""
    heads: int = Field(6, ge=1)
    """Attention heads. They must divide the width."""
    feed_forward: int = Field(64, ge=1)
    """Size of a layer's inner states."""
    learning_rate: float = Field(5e-5, gt=0)
    """AdamW's peak rate. It is reached by a warm-up and then falls linearly."""


_FIT, _RESTORE = deferred(f"{__package__}.training:fit"), deferred(f"{__package__}.encoder:BertEncoder.restore")
BEHRT = Method("behrt", BehrtSettings, _FIT, _RESTORE)
MED_BERT = Method("med-bert", MedBertSettings, _FIT, _RESTORE)
EHR_BERT = Method("ehr-bert", EhrBertSettings, _FIT, _RESTORE)
