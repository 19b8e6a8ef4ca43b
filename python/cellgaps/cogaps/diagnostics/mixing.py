"""How well Markov chains mixed, judged from a chains x draws array (Gelman et al., Bayesian Data Analysis, 3rd ed.)."""

import math

import numpy as np

MIN_DRAWS = 4


def halves(draws: np.ndarray) -> np.ndarray:
    """Each chain's first half, then each chain's second half, as rows."""
    draws = np.atleast_2d(draws).astype(np.float64)
    length = draws.shape[1] // 2
    return np.vstack([draws[:, :length], draws[:, -length:]])


def split_r_hat(draws: np.ndarray) -> float:
    """1 if all the half chains have one distribution, and larger if they drift or disagree."""
    if draws.shape[-1] < MIN_DRAWS:
        return math.nan
    within, overall = _variances(halves(draws))
    if within == 0:
        return math.inf if overall else 1.0
    return math.sqrt(overall / within)


def effective_samples(draws: np.ndarray) -> float:
    """The number of independent draws that would estimate the mean as well, by Geyer's monotone sequence."""
    if draws.shape[-1] < MIN_DRAWS:
        return math.nan
    parts = halves(draws)
    within, overall = _variances(parts)
    if overall == 0:
        return float(parts.size)
    length = parts.shape[1]
    spectrum = np.fft.rfft(parts - parts.mean(axis=1, keepdims=True), 2 * length)
    autocovariance = np.fft.irfft(np.abs(spectrum) ** 2)[:, :length].mean(axis=0) / (length - 1)
    autocorrelation = 1 - (within - autocovariance) / overall
    pairs = autocorrelation[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    correlation_time = 2 * np.minimum.accumulate(pairs).clip(min=0).sum() - 1
    return float(parts.size / max(correlation_time, 1))


def _variances(parts: np.ndarray) -> tuple[float, float]:
    """Within a part, and over all of them."""
    within = float(parts.var(axis=1, ddof=1).mean())
    return within, within * (1 - 1 / parts.shape[1]) + float(parts.mean(axis=1).var(ddof=1))
