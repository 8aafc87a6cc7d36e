"""Figures on one year, small enough to check by eye. Token 0 is unknown, and lower tokens are more frequent."""

import numpy as np
import pytest
import torch

from phevec.modeling.methods.three_stage.year_figures import hidden_code_scores, next_year_scores, reconstruction_scores
from phevec.modeling.methods.three_stage.years import Sets

FREQUENCY = torch.linspace(1, 0.01, 40)
RAREST_FIRST = torch.arange(40.0)[None]


def one_set(*tokens):
    return Sets(np.array([len(tokens)]), np.array(tokens, dtype=int))


def values(scores):
    return {name: found.item() for name, found in scores if len(found)}


def test_reconstruction_compares_the_decoded_set_with_the_years_known_codes():
    logits = torch.full((1, 40), -20.0).index_fill(1, torch.tensor([0, 1, 2, 9]), 0)
    assert values(reconstruction_scores(logits, one_set(0, 1, 2, 3, 4))) == pytest.approx(
        {"reconstruction_years": 1, "reconstruction_precision": 2 / 3, "reconstruction_recall": 2 / 4}
    )


def test_no_guess_at_a_hidden_code_is_spent_on_a_shown_or_unknown_one():
    assert values(hidden_code_scores(RAREST_FIRST, FREQUENCY, one_set(1, 39), one_set(0, 11, 20, 29, 30))) == {
        "hidden_code_years": 1,
        "hidden_code_recall": 2 / 4,
        "hidden_code_recall_most_frequent": 1 / 4,
    }


def test_model_and_baselines_get_ten_guesses_and_skip_the_same_old_codes():
    this_year, so_far, following = one_set(20, 39), one_set(1, 2, 20, 39), one_set(1, 12, 20, 29, 39)
    assert values(next_year_scores(RAREST_FIRST, FREQUENCY, this_year, so_far, following)) == pytest.approx(
        {
            "next_year_years": 1,
            "next_year_precision": 0.1,  # 39
            "next_year_recall": 0.2,
            "next_year_precision_most_frequent": 0.1,  # 1
            "next_year_recall_most_frequent": 0.2,
            "next_year_precision_repeat": 0.3,  # 20 and 39, and 1 among the eight that fill up
            "next_year_recall_repeat": 0.6,
            "new_code_years": 1,
            "new_code_precision": 0.1,  # 29, in reach because 39 is skipped
            "new_code_recall": 0.5,
            "new_code_precision_most_frequent": 0.1,  # 12, in reach because 1 and 2 are skipped
            "new_code_recall_most_frequent": 0.5,
        }
    )


def test_a_year_with_nothing_to_find_counts_in_no_figure():
    assert values(next_year_scores(RAREST_FIRST, FREQUENCY, one_set(1), one_set(1), one_set(0))) == {}


def test_a_tiny_vocabulary_is_not_guessed_whole():
    found = values(hidden_code_scores(RAREST_FIRST[:, :8], FREQUENCY[:8], one_set(1), one_set(7)))
    assert (found["hidden_code_recall"], found["hidden_code_recall_most_frequent"]) == (1, 0)
