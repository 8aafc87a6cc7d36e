"""The batched solver against a scikit-learn loop, and the memory of a whole comparison.

python benchmarks/probes.py speed
python benchmarks/probes.py memory
"""

import argparse
import resource
import time
import warnings
from datetime import date

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from phevec.analytics.evaluation.comparison.compare import Contender, compare
from phevec.analytics.evaluation.comparison.tables import result_rows
from phevec.analytics.evaluation.probes.batches import in_batches
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, Design, Penalty
from phevec.analytics.evaluation.probes.solver import solve
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.study import CaseDefinition, Study, Target, label

PEOPLE, WIDTH = 100_000, 50


def embeddings(random: np.random.Generator) -> np.ndarray:
    """Correlated and off centre, as learned vectors are: the widest direction is 30 times the narrowest."""
    rotation, _ = np.linalg.qr(random.normal(size=(WIDTH, WIDTH)))
    spread = random.normal(size=(PEOPLE, WIDTH)) * np.geomspace(3, 0.1, WIDTH)
    return (spread @ rotation + random.normal(size=WIDTH)).astype(np.float32)


def disease(random: np.random.Generator, vectors: np.ndarray) -> np.ndarray:
    """A prevalence of about 0.4% to 15%, and an AUROC of about 0.77."""
    signal = vectors @ random.normal(size=WIDTH).astype(np.float32)
    logits = (signal - signal.mean()) / signal.std() + random.uniform(-6, -2)
    return random.random(PEOPLE) < expit(logits)


def speed(n_targets: int, n_looped: int) -> None:
    random = np.random.default_rng(0)
    vectors = embeddings(random)
    cases = np.column_stack([disease(random, vectors) for _ in range(n_targets)])
    labels = np.where(cases, CASE, CONTROL).astype(np.int8)

    started = time.process_time()
    design = Design(np.empty((PEOPLE, 0)), vectors)
    parts = in_batches(lambda batch: solve(design, labels.take(batch, axis=1), Penalty(1, 1)), np.arange(n_targets))
    weights = design.uncentred(np.hstack(parts))
    batched = (time.process_time() - started) / n_targets
    print(f"batched: {1000 * batched:.1f} CPU-ms a probe, over {n_targets} probes of {PEOPLE:,} x {WIDTH}")

    ours = expit(weights[0, :n_looped] + vectors @ weights[1:, :n_looped]).T
    loops = {
        "lbfgs, the default": LogisticRegression(),
        "newton-cholesky": LogisticRegression(solver="newton-cholesky"),
        "newton-cholesky, converged": LogisticRegression(solver="newton-cholesky", tol=1e-8),
    }
    # The default solver stops early on these, which the difference in risks shows.
    warnings.simplefilter("ignore", ConvergenceWarning)
    exact = vectors.astype(np.float64)
    for name, estimator in loops.items():
        looped, gap = 0.0, 0.0
        for target in range(n_looped):
            started = time.process_time()
            estimator.fit(exact if "converged" in name else vectors, cases[:, target])
            looped += (time.process_time() - started) / n_looped
            gap = max(gap, np.abs(estimator.predict_proba(vectors)[:, 1] - ours[target]).max())
        print(f"{name}: {1000 * looped:.0f} CPU-ms, {looped / batched:.1f} times; risks differ by up to {gap:.4f}")


def memory(n_targets: int) -> None:
    """All that `evaluate` does after encoding for a model and `demographics`: labels, probes, intervals and rows."""
    random = np.random.default_rng(0)
    vectors, settings = embeddings(random), EvaluateSettings()
    levels = {"sex": 2, "race": 4, "ethnicity": 2, "deprivation": 5, "site": 4}
    rows = pd.DataFrame({name: random.integers(count, size=PEOPLE).astype(str) for name, count in levels.items()})
    rows = rows.assign(
        person_id=np.arange(PEOPLE),
        split=random.choice(["train", "validation", "test"], PEOPLE, p=[0.7, 0.1, 0.2]),
        age=random.uniform(0, 90, PEOPLE),
        n_codes=random.integers(1, 100, PEOPLE),
    )
    started = time.process_time()
    definitions = (
        CaseDefinition(Target(str(n), "", str(n % 17)), disease(random, vectors), {}) for n in range(n_targets)
    )
    study = Study("onset", date(2020, 12, 31), rows, label(rows, definitions, settings), [])
    contenders = [Contender(name, f"{name}/1", name) for name in ("model", "demographics")]
    figures = result_rows(compare([study], contenders, lambda _: [vectors], settings, 11))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{len(study.labels.targets):,} targets on {PEOPLE:,} people: {figures.num_rows:,} figures in "
        f"{time.process_time() - started:.0f} CPU-seconds, with a peak of {peak:.2f} GiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("speed", "memory"))
    parser.add_argument("--targets", type=int, help="default: 256 for speed, 1,800 for memory")
    parser.add_argument("--looped", type=int, default=16, help="how many of the targets scikit-learn is timed on")
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed(arguments.targets or 256, arguments.looped)
    else:
        memory(arguments.targets or 1800)


if __name__ == "__main__":
    main()
