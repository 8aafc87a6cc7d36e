import numpy as np

from phevec.matrix_bounds import LAST_AGE_WEEK
from phevec.modeling.methods.three_stage.census import Census, CodeMatrix
from phevec.modeling.methods.three_stage.code_stage import fit_code_vectors
from phevec.modeling.methods.three_stage.code_vae import cosines
from phevec.modeling.methods.three_stage.settings import VaeSettings
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal
from tests.people import histories_of


def test_the_code_matrix_counts_training_peoples_events_by_week_of_age():
    training = {1: [("2000-01-08", "ICD9CM:1"), ("2000-01-09", "ICD9CM:1")], 2: [("2099-01-01", "ICD9CM:1")]}
    others = [histories_of({3: [("2040-01-01", "ICD9CM:1")]}, birth="2000-01-01")]
    batches = {"train": [histories_of(training, birth="2000-01-01")], "validation": others, "test": others}
    counts = Census.of(MemoryCorpus(batches, min_people=1), weeks_per_bin=1).code_matrix.counts
    assert counts.shape == (2, 4697)
    assert {week: counts[1, week] for week in np.flatnonzero(counts[1])} == {1: 2, LAST_AGE_WEEK: 1}


def test_vectors_of_rare_codes_spread_and_follow_their_age_profiles():
    codes, rng = 240, np.random.default_rng(0)
    usual_age = rng.uniform(5, 85, codes)
    matrix = CodeMatrix(np.arange(codes), codes, weeks_per_bin=1)
    weeks = np.clip(rng.normal(usual_age[:, None], 4, (codes, 20)) * 52, 0, LAST_AGE_WEEK).astype(int)
    np.add.at(matrix.counts, (np.arange(codes)[:, None], weeks), 1)
    journal = MemoryJournal()
    similarity = cosines(fit_code_vectors(matrix, VaeSettings(hidden=(64,), epochs=25), 0, journal)).numpy()
    gap = np.abs(usual_age[:, None] - usual_age)
    assert similarity[gap < 2].mean() > 0.8
    assert similarity[gap > 20].mean() < 0.2
    assert np.mean(np.abs(usual_age[(similarity - np.eye(codes)).argmax(axis=1)] - usual_age)) < 2
    assert "code_vae/validation_loss" in journal.curves
