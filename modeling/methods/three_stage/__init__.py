"""The default method: a VAE of codes, a transformer of years, and a Siamese projection."""

from phevec.modeling.method import Method
from phevec.modeling.methods.three_stage.encoder import YearlyEncoder
from phevec.modeling.methods.three_stage.fitting import fit_three_stage, fit_year_transformer
from phevec.modeling.methods.three_stage.settings import ThreeStageSettings, YearTransformerSettings

THREE_STAGE = Method("three-stage", ThreeStageSettings, fit_three_stage, YearlyEncoder.restore)
YEAR_TRANSFORMER = Method("year-transformer", YearTransformerSettings, fit_year_transformer, YearlyEncoder.restore)
