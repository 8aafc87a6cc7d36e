"""The part of the site file that analyses read."""

from pydantic import Field

from phevec.analytics.evaluation.settings import EvaluateSettings, PromoteSettings
from phevec.analytics.multisite.settings import MultisiteSettings
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.modeling.settings import ModelingSettings


class AnalyticsSettings(ModelingSettings):
    evaluate: EvaluateSettings = Field(default_factory=dict)  # type: ignore[assignment]
    subtypes: SubtypeSettings = Field(default_factory=dict)  # type: ignore[assignment]
    multisite: MultisiteSettings = Field(default_factory=dict)  # type: ignore[assignment]
    promote: PromoteSettings = Field(default_factory=dict)  # type: ignore[assignment]
