"""Time one subtype's adjusted regressions, batched and in a statsmodels loop, on one thread.

    python benchmarks/enrichment.py [--cases 3000] [--phecodes 1800]

It fails if the batch is less than eight times as fast, or if an estimate differs.
"""

import argparse
import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from statsmodels.discrete.discrete_model import Logit
from threadpoolctl import threadpool_limits

from phevec.analytics.subtypes.covariates import adjustment
from phevec.analytics.subtypes.logistic import last_column_effects

TARGET = 8


def problem(cases: int, phecodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Prevalences from 0.4% to 40%, most of them low, so that many fits are separated as in real data."""
    rng = np.random.default_rng(0)
    people = {
        "onset_age": rng.normal(60, 12, cases),
        "sex": rng.choice(["female", "male"], cases),
        "race": rng.choice(list("abcd"), cases, p=[0.7, 0.15, 0.1, 0.05]),
        "ethnicity": rng.choice(list("ab"), cases, p=[0.88, 0.12]),
        "site": rng.choice(list("abcde"), cases, p=[0.35, 0.25, 0.2, 0.12, 0.08]),
    }
    design = np.column_stack([adjustment(pd.DataFrame(people)), rng.random(cases) < 0.25])
    truth = rng.normal(0, 0.4, (phecodes, design.shape[1]))
    truth[:, 0] = logit(np.exp(rng.uniform(np.log(0.004), np.log(0.4), phecodes)))
    return design, (rng.random((phecodes, cases)) < expit(truth @ design.T)).astype(float)


def loop(design: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Estimate and standard error; NaN where the fit did not converge."""
    found = np.full((len(outcomes), 2), np.nan)
    with warnings.catch_warnings(action="ignore"):
        for row, outcome in enumerate(outcomes):
            try:
                fit = Logit(outcome, design).fit(disp=False)
            except np.linalg.LinAlgError:
                continue
            if fit.mle_retvals["converged"]:
                found[row] = fit.params[-1], fit.bse[-1]
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--phecodes", type=int, default=1800)
    arguments = parser.parse_args()
    design, outcomes = problem(arguments.cases, arguments.phecodes)
    with threadpool_limits(1):
        started = time.process_time()
        ours = last_column_effects(design, outcomes)
        batched = time.process_time() - started
        theirs = loop(design, outcomes)
        looped = time.process_time() - started - batched
    compared = ~np.isnan(theirs[:, 0]) & ~ours.firth
    difference = np.abs(np.column_stack([ours.log_odds_ratio, ours.standard_error]) - theirs)[compared].max()
    print(f"{len(outcomes):,} regressions, {len(design):,} cases, {design.shape[1]} columns")
    print(f"batched      {batched:6.2f} CPU-s, {ours.firth.sum()} by Firth, {np.isnan(ours.p_value).sum()} failed")
    print(f"statsmodels  {looped:6.2f} CPU-s, {np.isnan(theirs[:, 0]).sum()} failed")
    print(f"{looped / batched:.1f} times as fast; largest difference {difference:.1e} in {compared.sum():,} fits")
    return 0 if looped / batched >= TARGET and difference < 1e-5 else 1


if __name__ == "__main__":
    sys.exit(main())
