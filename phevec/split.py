"""Which people train, validate and test. It depends on person_id alone, so it holds across builds and sites."""

from typing import Self

from pydantic import Field, model_validator

from phevec.settings import Settings

_LISTED = ", subject_splits "


class SplitSettings(Settings):
    """The shares of people held out from training."""

    validation: float = Field(0.1, gt=0, lt=1)
    """Share used to stop training and to choose settings."""
    test: float = Field(0.2, gt=0, lt=1)
    """Share used only for reported figures."""
    salt: str = "phevec"
    """Changing it draws another split, which earlier models cannot be evaluated on."""

    @model_validator(mode="after")
    def _leaves_training_people(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test must add up to less than 1")
        return self

    def with_list(self, digest: str) -> Self:
        """Where a dataset lists its own splits. Like another salt, another list is another split."""
        return self.model_copy(update={"salt": f"{self.salt}{_LISTED}{digest}"}) if digest else self

    @property
    def list_digest(self) -> str:
        return self.salt.partition(_LISTED)[2]

    @property
    def as_set(self) -> Self:
        """Without any list."""
        return self.model_copy(update={"salt": self.salt.partition(_LISTED)[0]})

    def holds_out(self, other: Self, *, validation: bool = False) -> bool:
        """Whether a model trained under this split has seen none of the test people of `other`.

        With `validation`, nor trained on its validation people. With one salt, a smaller share lies inside a larger.
        """
        covers_validation = self.test + self.validation >= other.test + other.validation
        return self.salt == other.salt and self.test >= other.test and (covers_validation or not validation)
