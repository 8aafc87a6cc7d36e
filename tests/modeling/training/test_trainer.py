from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from phevec.errors import InputError, SettingsError
from phevec.modeling.layers.weights import seeded, to_arrays
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.modeling.training.trainer import Plan, train

CPU = torch.device("cpu")


class Guess(nn.Module):
    """One number, pulled towards each batch."""

    def __init__(self):
        super().__init__()
        self.value = nn.Parameter(torch.zeros(()))

    def forward(self, target):
        return (self.value - target).square().mean()


class NoisyRegression(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Linear(8, 1))

    def forward(self, rows):
        return (self.layers(rows) - rows.sum(dim=1, keepdim=True)).square().mean()


def towards(target, count=5):
    return lambda *_: [np.float32([target])] * count


def fit_guess(plan, batches=None, journal=None, **options):
    network, journal = Guess(), journal or MemoryJournal()
    batches = batches or towards(1)
    outcome = train("guess", network, plan, batches=batches, steps_per_epoch=5, journal=journal, device=CPU, **options)
    return network, outcome, journal


def fit_regression(plan, journal):
    def batches(epoch):
        return np.random.default_rng(epoch).normal(size=(5, 4, 3)).astype(np.float32)

    with seeded(0):
        network = NoisyRegression()
    outcome = train(
        "line", network, plan, batches=batches, steps_per_epoch=5, validation=lambda: batches(99), journal=journal
    )
    return np.concatenate([array.ravel() for array in to_arrays(network).values()]), outcome


@pytest.mark.parametrize(("epochs", "steps", "taken"), [(3, None, 15), (None, 12, 12), (3, 12, 12), (2, 12, 10)])
def test_training_ends_at_the_first_limit_and_validates_its_last_step(epochs, steps, taken):
    _, outcome, journal = fit_guess(Plan(learning_rate=0.01, epochs=epochs, steps=steps), validation=towards(1))
    assert outcome.steps == outcome.kept_step == taken
    assert max(journal.curves["guess/validation_loss"]) == max(journal.curves["guess/train_loss"]) == taken


def test_early_stopping_restores_the_weights_that_validated_best():
    plan = Plan(learning_rate=0.01, epochs=100, validate_every=10, patience=2)
    network, outcome, journal = fit_guess(plan, towards(10), validation=towards(0.3))
    assert (outcome.kept_step, outcome.steps) == (30, 50)
    assert network.value.item() == pytest.approx(0.3, abs=0.005)
    assert outcome.validation_loss == min(journal.curves["guess/validation_loss"].values())
    assert not network.training


def test_without_validation_people_the_last_weights_are_kept():
    network, outcome, journal = fit_guess(Plan(learning_rate=0.05, epochs=40, patience=1))
    assert (outcome.steps, outcome.kept_step, outcome.validation_loss) == (200, 200, None)
    assert network.value.item() == pytest.approx(1, abs=0.01)
    assert list(journal.curves) == ["guess/train_loss"]


def test_the_rate_warms_up_then_decays():
    plan = Plan(learning_rate=1, steps=1000, warmup_steps=100, schedule="inverse-sqrt")
    assert [plan.rate(step, 1000) for step in (50, 100, 400)] == [0.5, 1, 0.5]
    assert [replace(plan, schedule="linear").rate(step, 1000) for step in (100, 550, 2000)] == [1, 0.5, 0.02]
    assert replace(plan, schedule="constant").rate(900, 1000) == 1


def test_a_short_run_still_reaches_the_peak_rate():
    plan = Plan(learning_rate=1, epochs=10, warmup_steps=4000, schedule="inverse-sqrt")
    assert plan.rate(5, plan.expected_steps(steps_per_epoch=5)) == 1


def test_a_rate_factor_slows_the_weights_that_it_names():
    moved = [
        fit_guess(Plan(learning_rate=0.1, steps=1, rate_factors=factors))[0].value.item()
        for factors in ({"other": 0.5}, {"value": 0.5})
    ]
    assert moved == pytest.approx([0.1, 0.05])


def test_clipping_keeps_one_wild_batch_from_steering_training():
    def batches(_):
        return [np.float32([-1e6])] + [np.float32([1])] * 19

    clipped, _, _ = fit_guess(Plan(learning_rate=0.02, epochs=1), batches)
    unclipped, _, _ = fit_guess(Plan(learning_rate=0.02, epochs=1, max_gradient_norm=None), batches)
    assert unclipped.value.item() < 0 < clipped.value.item()


def test_a_loss_that_is_not_finite_is_an_error_that_names_the_remedy():
    with pytest.raises(SettingsError, match=r"guess diverged.*Lower its learning_rate"):
        fit_guess(Plan(learning_rate=0.1, epochs=2), towards(np.nan))


def test_no_batches_is_an_error_and_not_an_endless_loop():
    with pytest.raises(InputError, match="nothing to learn from"):
        fit_guess(Plan(learning_rate=0.1, steps=5), towards(1, count=0))


def test_the_seed_decides_the_weights_and_the_callers_generator_is_untouched():
    before = torch.get_rng_state()
    first, again, other = (
        fit_regression(Plan(learning_rate=0.01, epochs=2, seed=seed), MemoryJournal())[0] for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


class Killed(Exception):
    pass


class DyingJournal(MemoryJournal):
    """Saves after every step, and is killed after a number of saves."""

    def __init__(self, saves):
        super().__init__(checkpoint_seconds=0)
        self.saves = saves

    def save_checkpoint(self, name, state):
        super().save_checkpoint(name, state)
        self.saves -= 1
        if self.saves == 0:
            raise Killed


@pytest.mark.parametrize("killed_after", [1, 5, 13, 30, 31])
def test_a_resumed_run_ends_exactly_as_an_uninterrupted_one(killed_after):
    plan = Plan(learning_rate=0.3, epochs=6, warmup_steps=3, schedule="linear", validate_every=2, patience=None)
    whole = MemoryJournal()
    expected_weights, expected_outcome = fit_regression(plan, whole)
    killed = DyingJournal(killed_after)
    with pytest.raises(Killed):
        fit_regression(plan, killed)
    resumed = DyingJournal(saves=100)
    resumed.checkpoints = killed.checkpoints
    weights, outcome = fit_regression(plan, resumed)
    assert 100 - resumed.saves == 31 - killed_after, "only the steps that were left are taken"
    assert np.array_equal(weights, expected_weights)
    assert outcome == expected_outcome
    assert resumed.curves["line/validation_loss"] == whole.curves["line/validation_loss"]


def test_a_run_that_moves_to_a_device_with_larger_batches_starts_again():
    plan, killed = Plan(learning_rate=0.1, steps=64, patience=None), DyingJournal(saves=20)
    with pytest.raises(Killed):
        fit_regression(plan, killed)
    weights, outcome = fit_regression(plan.enlarged(8), MemoryJournal(checkpoints=killed.checkpoints))
    assert outcome.steps == 8
    assert np.array_equal(weights, fit_regression(plan.enlarged(8), MemoryJournal())[0])


def test_a_resumed_run_remembers_its_best_weights_and_its_failures():
    plan = Plan(learning_rate=0.01, epochs=100, validate_every=10, patience=2)
    killed = DyingJournal(saves=44)
    with pytest.raises(Killed):
        fit_guess(plan, towards(10), killed, validation=towards(0.3))
    resumed = MemoryJournal(checkpoints=killed.checkpoints)
    network, outcome, _ = fit_guess(plan, towards(10), resumed, validation=towards(0.3))
    assert (outcome.kept_step, outcome.steps) == (30, 50)
    assert network.value.item() == pytest.approx(0.3, abs=0.005)
