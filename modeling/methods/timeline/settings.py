"""Settings of `timeline`."""

from pydantic import Field, PositiveInt

from phevec.modeling.method import BatchFactor, Method, deferred
from phevec.modeling.methods.batches import HeldOutSettings


class TimelineSettings(HeldOutSettings):
    """A whole history in one vector."""

    dimension: int = Field(256, ge=2, le=256)
    """Length of a vector."""
    sketch_share: float = Field(0.33, ge=0, lt=1)
    """How much of a cosine comes from what two people have. The rest comes from what is expected of them."""
    width: int = Field(256, ge=2, le=2048)
    """Size of a token's embedding and of the network's state."""
    layers: int = Field(2, ge=0, le=24)
    """Residual blocks after the sum of the codes."""
    expansion: int = Field(4, ge=1, le=8)
    """A block's inner size, as a multiple of the width."""
    dropout: float = Field(0.125, ge=0, lt=1)
    """Share of states dropped in training."""
    hidden_weight: float = Field(2, ge=0)
    """Weight of the loss on hidden codes."""
    onset_weight: float = Field(1, ge=0)
    """Weight of the loss on the time to new diagnoses and to death."""
    phecodes_only_share: float = Field(0.2, ge=0, le=1)
    """Share of training histories shown as phecodes alone, which is how an unseen code system looks."""
    max_targets: int = Field(2048, ge=1, le=20_000)
    """The commonest phecodes, and categories of codes without one, that are predicted."""
    max_tests: int = Field(200, ge=0, le=2000)
    """The commonest tests, each in one unit, whose numbers are read. Others are read as low, normal or high."""
    withheld: tuple[str, ...] = ()
    """Phecodes, with their families, or `death`, that training never predicts. For a fair test of few labels."""
    learning_rate: float = Field(5e-3, gt=0)
    """AdamW's peak rate. It is reached by a warm-up and then falls linearly."""
    adaptation_rate: float = Field(1e-3, gt=0)
    """The peak rate of `train --from`, which has no weight decay and a dropout of at least 0.3."""
    weight_decay: float = Field(0.3, ge=0)
    """AdamW's decay."""
    batch_size: PositiveInt = 512
    """People in a step."""
    batch_factor: BatchFactor = None
    epochs: PositiveInt = 24
    """Most passes over the training people."""
    steps: PositiveInt = 15_000
    """Most steps."""


_FIT, _RESTORE = deferred(f"{__package__}.training:fit"), deferred(f"{__package__}.encoder:HistoryEncoder.restore")
_ADAPT = deferred(f"{__package__}.adaptation:adapt")
TIMELINE = Method("timeline", TimelineSettings, _FIT, _RESTORE, reads_lineage=True, adapt=_ADAPT)
