"""Run the stages in order, on whatever the data supports."""

from phevec.modeling.method import Corpus, Journal
from phevec.modeling.methods.three_stage.census import Census
from phevec.modeling.methods.three_stage.code_stage import fit_code_vectors, report_code_vectors
from phevec.modeling.methods.three_stage.encoder import YearlyEncoder
from phevec.modeling.methods.three_stage.network import Stages, YearHeads
from phevec.modeling.methods.three_stage.pair_stage import fit_pairs
from phevec.modeling.methods.three_stage.rehearsal import rehearse
from phevec.modeling.methods.three_stage.settings import ThreeStageSettings, YearTransformerSettings
from phevec.modeling.methods.three_stage.year_stage import fit_year_heads


def fit_year_transformer(corpus: Corpus, settings: YearTransformerSettings, journal: Journal) -> YearlyEncoder:
    census = Census.of(corpus, settings.vae.weeks_per_bin)
    return _reported(Stages(_fit_first_stages(corpus, census, settings, journal)), corpus, settings, journal)


def fit_three_stage(corpus: Corpus, settings: ThreeStageSettings, journal: Journal) -> YearlyEncoder:
    census = Census.of(corpus, settings.vae.weeks_per_bin)
    years = _fit_first_stages(corpus, census, settings, journal)
    if census.people_with_several_years < settings.siamese.min_people:
        journal.note(
            f"The Siamese stage was left out: fewer than {settings.siamese.min_people:,} training people have codes "
            "in two or more years. The vectors are the year transformer's."
        )
        return _reported(Stages(years), corpus, settings, journal)
    pairs = fit_pairs(corpus, years.objective.encoder, settings, journal)
    return _reported(Stages(years, pairs), corpus, settings, journal)


def _reported(stages: Stages, corpus: Corpus, settings: YearTransformerSettings, journal: Journal) -> YearlyEncoder:
    encoder = YearlyEncoder(stages, settings)
    if corpus.people("test"):
        encoder.report(corpus, journal)
    return encoder


def _fit_first_stages(corpus: Corpus, census: Census, settings: YearTransformerSettings, journal: Journal) -> YearHeads:
    _note_what_is_missing(corpus, census, journal)
    rehearse(corpus, census, settings, journal.forecast)
    code_vectors = fit_code_vectors(census.code_matrix, settings.vae, settings.seed, journal)
    if corpus.people("test"):
        report_code_vectors(code_vectors, corpus, settings.vae, settings.seed, journal)
    return fit_year_heads(corpus, census, code_vectors, settings, journal)


def _note_what_is_missing(corpus: Corpus, census: Census, journal: Journal) -> None:
    if not census.years_with_next:
        journal.note("Next-year prediction was left out: no training person has codes in two adjacent years.")
    if not census.years_with_several_codes:
        journal.note("Recovery of hidden codes was left out: no training person has two codes in one year.")
    if not corpus.people("validation"):
        journal.note("There are no validation people, so training on years ran without early stopping.")
    if not corpus.people("test"):
        journal.note("There are no test people, so there are no test figures.")
