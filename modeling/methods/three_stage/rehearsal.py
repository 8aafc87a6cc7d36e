"""Time a few steps of the later stages, on networks that are thrown away, before the first stage starts."""

import torch

from phevec.modeling.method import Corpus
from phevec.modeling.methods.three_stage.census import Census
from phevec.modeling.methods.three_stage.pair_stage import fit_pairs
from phevec.modeling.methods.three_stage.settings import DIMENSION, ThreeStageSettings, YearTransformerSettings
from phevec.modeling.methods.three_stage.year_stage import fit_year_heads, frozen_vectors, sample_years
from phevec.modeling.training.forecast import Forecast, StageTime
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.progress import progress

_YEARS = 1000


def rehearse(corpus: Corpus, census: Census, settings: YearTransformerSettings, forecast: Forecast) -> None:
    stage = settings.transformer
    if not forecast.decide_to_rehearse(min(stage.steps, stage.epochs * census.years / stage.batch_size)):
        return
    journal, few = MemoryJournal(forecast=forecast), settings.model_copy(update={"validation_years": _YEARS})
    with forecast.rehearsing():
        heads = fit_year_heads(corpus, census, torch.zeros(len(corpus.vocabulary), DIMENSION), few, journal)
        # Each stage's figures encode the test people's years, and the Siamese stage encodes all that it learns from.
        years = 2 * min(settings.test_years, census.years * corpus.people("test") / corpus.people("train"))
        if isinstance(few, ThreeStageSettings) and census.people_with_several_years >= few.siamese.min_people:
            years += min(few.siamese.training_years, census.years)
            siamese = few.siamese.model_copy(update={"training_years": _YEARS})
            fit_pairs(corpus, heads.objective.encoder, few.model_copy(update={"siamese": siamese}), journal)
        sample = sample_years(corpus, "train", _YEARS, settings.seed)
        with progress("Timing the encoder", len(sample) + years) as advance:
            frozen_vectors(heads.objective.encoder, sample.sets)
            advance(len(sample))
            forecast.timed("encoding", StageTime(advance.seconds_left or 0))
