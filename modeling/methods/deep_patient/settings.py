"""Settings of `deep-patient`."""

from pydantic import Field

from phevec.modeling.method import Method, deferred
from phevec.modeling.methods.batches import HeldOutSettings


class DeepPatientSettings(HeldOutSettings):
    """Stacked denoising autoencoders. The limits on training apply to each layer."""

    layers: int = Field(3, ge=1)
    """Autoencoders in the stack."""
    units: int = Field(500, ge=1, le=2048)
    """Units of each, and the length of a vector."""
    noise: float = Field(0.05, ge=0, lt=1)
    """Share of inputs set to zero in training."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's first rate. It falls linearly."""
    batch_size: int = Field(128, ge=1)
    """Most people in one step."""
    epochs: int = Field(50, ge=1)
    """Most passes over the training people."""
    steps: int | None = Field(None, ge=1)
    """Most steps, if they should be limited too."""
    patience: int = Field(3, ge=1)
    """Epochs without a better validation loss that end training."""


_FIT, _RESTORE = deferred(f"{__package__}.training:fit"), deferred(f"{__package__}.encoder:restore")
DEEP_PATIENT = Method("deep-patient", DeepPatientSettings, _FIT, _RESTORE)
