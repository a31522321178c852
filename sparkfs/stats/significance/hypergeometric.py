"""Moments of one cell's divergence in a table with fixed margins, where the count is hypergeometric.

A table row draws `draws` of `population` labels, of which `successes` belong to the cell's class.
"""

from math import comb

import numpy as np

from sparkfs.stats.deduplication import deduplicate_rows
from sparkfs.stats.information import compute_divergence
from sparkfs.stats.tables import divide_or_zero

# From this expected count upward, the series to this order is accurate to about 1e-11.
_MIN_SERIES_EXPECTED_COUNT = 200
_SERIES_ORDER = 12
_NEGLIGIBLE_PROBABILITY = 1e-14
_STEPS_PER_CHECK = 4


def round_counts(values: np.ndarray) -> np.ndarray:
    """Round to integers. The boundary is just above 0.5, which weighted counts hit up to rounding error."""
    return np.floor(values + 0.4999271)


def compute_cell_moments(draws: np.ndarray, class_shares: np.ndarray, population: np.ndarray) -> np.ndarray:
    """Compute the moments of each cell's `compute_divergence` under permuted labels.

    Row `i` draws `draws[i]` of `population[i]` labels, both integers, and class `j` has `class_shares[i, j]`.
    The result holds three matrices shaped like `class_shares`: the divergence's mean, its regression slope on
    the cell's count, and the residual variance of that regression. The last is divided by
    (1 - row share) (1 - class share), which makes it additive over a table although cells are correlated.
    """
    draws = np.broadcast_to(draws[:, None], class_shares.shape)
    population = np.broadcast_to(population[:, None], class_shares.shape)
    successes = np.maximum(round_counts(class_shares * population), 1)
    parameters = np.column_stack([draws.ravel(), successes.ravel(), population.ravel()])
    unique, inverse = deduplicate_rows(parameters)
    unique_moments = _compute_integer_moments(*parameters[unique].T.copy())
    moments = unique_moments.take(inverse, axis=1).reshape(3, *class_shares.shape)

    # Weights make a class's size fractional. Extrapolate mean / expected count linearly in the log of that
    # size. This is exact for a single draw, and so for an ID column.
    mean, slope, _ = moments
    size_ratio = class_shares * population / successes
    expected = draws * divide_or_zero(successes, population)
    trend = slope * expected * divide_or_zero(population - draws, population - 1) - mean
    log_size_ratio = np.log(np.where(size_ratio > 0, size_ratio, 1))
    moments[0] = np.maximum(size_ratio * (mean + trend * log_size_ratio), 0)
    # A class that rounds to the entire population has no variance, and so no slope.
    single_draw_mean = -class_shares * np.log(np.where(class_shares > 0, class_shares, 1))
    moments[0] = np.where(draws == 1, single_draw_mean, moments[0])
    moments *= class_shares > 0
    return moments


def _compute_integer_moments(draws: np.ndarray, successes: np.ndarray, population: np.ndarray) -> np.ndarray:
    moments = np.zeros((3, len(draws)))
    is_random = (draws > 0) & (draws < population) & (successes < population)
    is_large = draws * successes >= _MIN_SERIES_EXPECTED_COUNT * population
    for mask, compute_moments in (
        (is_random & is_large, _compute_moments_by_series),
        (is_random & ~is_large, _compute_moments_by_summation),
    ):
        if mask.any():
            moments[:, mask] = compute_moments(draws[mask], successes[mask], population[mask])
    return moments


def _compute_moments_by_series(
    draws: np.ndarray, successes: np.ndarray, population: np.ndarray
) -> np.ndarray:
    """Sum the Taylor series about the expected count m, with terms (-1)^k E[d^k] / (k (k - 1) m^(k - 1))."""
    expected = draws * successes / population
    margin_factor = (population - draws) / population * (population - successes) / population
    # With d = x - m, the distribution satisfies E[(c + (u - N) d + d^2) g(d)] = E[(c + u d + d^2) g(d - 1)].
    # Taking g(d) = d^k gives each central moment from the lower ones.
    c = expected * margin_factor * population
    u = 2 * expected - draws - successes + population
    central_moments = [np.ones_like(draws), np.zeros_like(draws)]
    mixed_moments: list[np.ndarray] = []  # E[(c + u d + d^2) d^j]
    mean = np.zeros_like(draws)
    for k in range(1, _SERIES_ORDER):
        known_part = c * central_moments[k - 1] + u * central_moments[k]
        binomial_sum = sum((-1) ** (k - j) * comb(k, j) * moment for j, moment in enumerate(mixed_moments))
        central_moments.append((k * known_part - binomial_sum) / (population - k))
        mixed_moments.append(known_part + central_moments[-1])
        mean += (-1) ** (k + 1) * central_moments[-1] / (k * (k + 1) * expected**k)
    return np.array([mean, np.zeros_like(mean), margin_factor / 2])


def _compute_moments_by_summation(
    draws: np.ndarray, successes: np.ndarray, population: np.ndarray
) -> np.ndarray:
    """Sum over the counts from the mode outward in both directions, until the probability is negligible."""
    expected = draws * successes / population
    opposite_offset = population - draws - successes  # the diagonally opposite cell's count minus this one's
    mode = np.floor((draws + 1) * (successes + 1) / (population + 2))
    mode_divergence = compute_divergence(mode, expected)
    # The sums of 1, D, D (x - m) and D^2 for divergence D, weighted by the probability relative to the mode.
    sums = np.array(
        [np.ones_like(mode), mode_divergence, mode_divergence * (mode - expected), mode_divergence**2]
    )
    for step in (1, -1):
        cells = np.arange(len(draws))
        count = mode
        mass = np.ones_like(mode)
        while len(cells):
            n, k, offset, m = draws[cells], successes[cells], opposite_offset[cells], expected[cells]
            increments = np.zeros((4, len(cells)))
            for _ in range(_STEPS_PER_CHECK):
                if step > 0:
                    mass = mass * ((n - count) * (k - count) / ((count + 1) * (offset + count + 1)))
                else:
                    mass = mass * (count * (offset + count) / ((n - count + 1) * (k - count + 1)))
                count = count + step
                divergence = compute_divergence(count, m)
                weighted_divergence = mass * divergence
                increments[0] += mass
                increments[1] += weighted_divergence
                increments[2] += weighted_divergence * (count - m)
                increments[3] += weighted_divergence * divergence
            for partial_sums, increment in zip(sums, increments, strict=True):
                partial_sums[cells] += increment
            is_active = mass > _NEGLIGIBLE_PROBABILITY * np.minimum(sums[1][cells], 1)
            cells, count, mass = cells[is_active], count[is_active], mass[is_active]
    mean, covariance, mean_square = sums[1:] / sums[0]
    margin_factor = (population - draws) / population * (population - successes) / population
    slope = covariance / (expected * margin_factor * population / (population - 1))
    return np.array([mean, slope, np.maximum(mean_square - mean**2 - slope * covariance, 0) / margin_factor])
