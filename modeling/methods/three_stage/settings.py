"""Settings of the three stages. The defaults are the published sizes."""

from pydantic import Field, PositiveInt, field_validator

from phevec.modeling.method import BatchFactor, Method, MethodSettings, deferred
from phevec.settings import Settings

DIMENSION = 50
"""Of code vectors, of the transformer, and of the result."""


class VaeSettings(Settings):
    """Stage 1: code vectors from the ages at which each code is recorded."""

    weeks_per_bin: int = Field(1, ge=1, le=520)
    """Weeks of age in one input of the network."""
    smoothing_weeks: int = Field(52, ge=1, le=520)
    """Width of the moving average over a code's ages. 1 turns it off."""
    hidden: tuple[PositiveInt, ...] = (1024, 512, 256)
    """Widths of the encoder's layers. The decoder mirrors them."""
    kl_weight: float = Field(0.01, ge=0)
    """Weight of the KL term against the reconstruction and cosine terms."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's rate."""
    batch_size: int = Field(64, ge=2)
    """Codes in a step."""
    epochs: PositiveInt = 100
    """Most passes over the codes."""
    steps: PositiveInt | None = None
    """Most steps, if the epochs are too many."""
    patience: PositiveInt = 10
    """Epochs without a better loss on the 5% of codes held out, after which the stage ends."""


class TransformerSettings(Settings):
    """Stage 2: a vector for each year's set of codes."""

    layers: PositiveInt = 6
    """Encoder layers."""
    heads: PositiveInt = 10
    """Attention heads. They must divide the width of 50."""
    feed_forward: PositiveInt = 2048
    """Width inside each layer."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Share of attention weights and of layer outputs dropped in training."""
    kinship: bool = True
    """Codes with a parent or a phecode in common share part of their embeddings in training."""
    hidden_share: float = Field(0.2, gt=0, lt=1)
    """Chance that a code is hidden in training. One code of each year always stays."""
    learning_rate: float = Field(5e-3, gt=0)
    """Adam's peak rate for the embeddings and heads. It then falls with the inverse square root of the step."""
    layer_rate_factor: float = Field(0.05, gt=0)
    """The layers' rate as a share of that. Wide layers need a low one, or they wash out which codes were there."""
    warmup_steps: int = Field(4000, ge=0)
    """Steps to the peak rate, or a tenth of the planned steps if that is fewer."""
    batch_size: PositiveInt = 32
    """Person-years in a step."""
    batch_factor: BatchFactor = None
    epochs: PositiveInt = 30
    """Most passes over the training people."""
    steps: PositiveInt = 200_000
    """Most steps."""
    validate_every: PositiveInt = 2000
    """Steps between validations, or an epoch if that is shorter."""
    patience: PositiveInt = 5
    """Validations without a better loss after which the stage ends."""

    @field_validator("heads")
    @classmethod
    def _divides_width(cls, heads: int) -> int:
        if DIMENSION % heads:
            raise ValueError(f"it must divide {DIMENSION}: choose 1, 2, 5, 10, 25 or 50")
        return heads


class SiameseSettings(Settings):
    """Stage 3: a projection that brings a person's years together."""

    hidden: PositiveInt = 1024
    """Width inside the projection."""
    next_year_hidden: tuple[PositiveInt, ...] = (512, 128)
    """Widths of the head that tells whether one year follows another."""
    learning_rate: float = Field(3e-4, gt=0)
    """Adam's rate."""
    batch_size: int = Field(128, ge=4, multiple_of=4)
    """Pairs for each head in a step."""
    steps: PositiveInt = 5000
    """Most steps."""
    validate_every: PositiveInt = 250
    """Steps between validations, or an epoch if that is shorter."""
    patience: PositiveInt = 5
    """Validations without a better loss after which the stage ends."""
    training_years: int = Field(500_000, ge=1000)
    """Size of the seeded sample of person-years that pairs are drawn from."""
    min_people: int = Field(100, ge=2)
    """Fewest training people with codes in two or more years. With fewer, the stage is left out."""


class YearTransformerSettings(MethodSettings):
    """Stages 1 and 2."""

    vae: VaeSettings = Field(default_factory=dict)  # type: ignore[assignment]
    transformer: TransformerSettings = Field(default_factory=dict)  # type: ignore[assignment]
    validation_years: int = Field(8000, ge=1000)
    """Size of the seeded sample of validation people's years that decides when a stage ends."""
    test_years: int = Field(32_000, ge=1000)
    """Size of the seeded sample of test people's years behind the figures."""


class ThreeStageSettings(YearTransformerSettings):
    """All three stages."""

    siamese: SiameseSettings = Field(default_factory=dict)  # type: ignore[assignment]


_RESTORE = deferred(f"{__package__}.encoder:YearlyEncoder.restore")
THREE_STAGE = Method("three-stage", ThreeStageSettings, deferred(f"{__package__}.training:fit_three_stage"), _RESTORE)
YEAR_TRANSFORMER = Method(
    "year-transformer", YearTransformerSettings, deferred(f"{__package__}.training:fit_year_transformer"), _RESTORE
)
