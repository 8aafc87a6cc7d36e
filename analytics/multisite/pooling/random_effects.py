"""Combine sites' estimates, allowing that the true value differs between sites."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, logit
from statsmodels.stats.meta_analysis import combine_effects

# Figures arrive with three decimals, so none is known better than this, and no share is exactly 0 or 1.
_RESOLUTION = 0.0005


class Pooled(NamedTuple):
    value: float
    lower: float
    upper: float
    sites: int
    tau: float = np.nan
    """The standard deviation between sites, on the scale that was pooled."""
    i_squared: float = np.nan
    p_heterogeneity: float = np.nan
    next_lower: float = np.nan
    """With `next_upper`, where a further site's true value is expected. It takes three sites."""
    next_upper: float = np.nan


def pool(values: np.ndarray, errors: np.ndarray) -> Pooled:
    """Paule and Mandel's variance between sites, with Hartung and Knapp's interval. One site gives its own."""
    known = np.isfinite(values) & np.isfinite(errors)
    values, variances = values[known], np.maximum(errors[known], _RESOLUTION / 2) ** 2
    sites = len(values)
    if sites == 0:
        return Pooled(np.nan, np.nan, np.nan, 0)
    if sites == 1:
        margin = stats.norm.isf(0.025) * variances[0] ** 0.5
        return Pooled(values[0], values[0] - margin, values[0] + margin, 1)
    # statsmodels iterates to an absolute tolerance, so it is given standardised figures.
    scale = variances.mean() ** 0.5
    with warnings.catch_warnings(action="ignore"):
        fit = combine_effects(values / scale, variances / scale**2, method_re="iterated")
    mean, tau = fit.mean_effect_re * scale, max(fit.tau2, 0) ** 0.5 * scale
    # Sites that agree by luck must not make the interval narrower than their own errors allow.
    error = max(fit.sd_eff_w_re, fit.sd_eff_w_re_hksj) * scale
    margin = stats.t.isf(0.025, sites - 1) * error
    spread = stats.t.isf(0.025, sites - 1) * np.hypot(error, tau) if sites > 2 else np.nan
    i_squared = max(1 - (sites - 1) / fit.q, 0) if fit.q > 0 else 0.0
    p_value = stats.chi2.sf(fit.q, sites - 1)
    return Pooled(mean, mean - margin, mean + margin, sites, tau, i_squared, p_value, mean - spread, mean + spread)


def pool_shares(values: np.ndarray, errors: np.ndarray) -> Pooled:
    """For figures between 0 and 1, such as AUROC, on the logit scale."""
    values = np.clip(values, _RESOLUTION, 1 - _RESOLUTION)
    found = pool(logit(values), np.maximum(errors, _RESOLUTION / 2) / (values * (1 - values)))
    limits = ("value", "lower", "upper", "next_lower", "next_upper")
    return found._replace(**{name: expit(getattr(found, name)) for name in limits})
