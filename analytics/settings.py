"""Settings of evaluation."""

from phevec.settings import Settings


class EvaluateSettings(Settings):
    """How models are compared."""
