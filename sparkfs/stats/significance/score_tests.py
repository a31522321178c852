"""Score tests on in-memory rows: of candidates against a model's residuals, and of the global null.

`covariates` are the model's features and `candidates` are the tested ones. Both are standardized and have
shape (features, rows). `residuals` has shape (rows, outputs).
"""

import numpy as np
from scipy import special, stats

from sparkfs.stats.tails import compute_chi2_log10p

_PERMUTATIONS_PER_BATCH = 50
# The permutation count is such that, at level alpha, this many may reach the observed statistic.
_TARGET_EXCEEDANCES = 10
_MAX_PERMUTATIONS = 10_000
_SHRINKAGE_EIGENVALUE = 3.0  # relative to the mean eigenvalue
_EXPONENT_SCALE = 0.25  # near 0 the statistic sums the associations, and at 0.5 the strongest dominates


def compute_score_test_log10p(
    covariates: np.ndarray,
    candidates: np.ndarray,
    residuals: np.ndarray,
    weight: np.ndarray,
    inflation: np.ndarray | float,
) -> np.ndarray:
    """Test each candidate for a linear association with any column of `residuals`, given the covariates.

    `inflation` multiplies each test's variance.
    """
    residualized = _residualize_candidates(covariates, candidates, weight)
    residuals = residuals.astype(np.float32)
    scores = residualized @ residuals
    squares = np.square(residualized, out=residualized)
    # Either variance alone is far too small for a rare feature value under a rare label.
    robust_variance = squares @ residuals**2
    homoscedastic_variance = np.outer(squares.sum(axis=1), (residuals**2).mean(axis=0))
    variance = np.maximum(robust_variance, homoscedastic_variance)
    statistic = (scores**2 / (variance * np.reshape(inflation, (-1, 1)) + 1e-6)).max(axis=1)
    return np.minimum(compute_chi2_log10p(statistic, 1) + np.log10(residuals.shape[1]), 0)


def compute_partial_r2(
    covariates: np.ndarray, candidates: np.ndarray, residuals: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Compute each candidate's largest partial R^2 with a column of `residuals`, given the covariates."""
    residualized = _residualize_candidates(covariates, candidates, weight)
    scores = residualized @ residuals.astype(np.float32)
    candidate_squares = residualized**2 @ (1 / weight).astype(np.float32)
    return (scores**2 / (np.outer(candidate_squares, weight @ residuals**2) + 1e-6)).max(axis=1)


def compute_joint_score_test_log10p(
    covariates: np.ndarray,
    candidates: np.ndarray,
    residuals: np.ndarray,
    weight: np.ndarray,
    inflation: float,
) -> float:
    """Test all candidates jointly: their sum of squared scores, against a moment-matched chi-square."""
    residualized = _residualize_candidates(covariates, candidates, weight)
    min_log10p = 0.0
    for output_residuals in residuals.T.astype(np.float32):
        row_scores = residualized * output_residuals
        covariance = (row_scores @ row_scores.T).astype(float)
        null_mean = covariance.trace()
        if null_mean:
            scale = (covariance**2).sum() / null_mean
            statistic = (row_scores.sum(axis=1, dtype=float) ** 2).sum() / (scale * inflation)
            log10p = compute_chi2_log10p(np.array([statistic]), null_mean / scale)[0]
            min_log10p = min(min_log10p, float(log10p))
    return min(min_log10p + np.log10(residuals.shape[1]), 0.0)


def is_global_null_rejected(x: np.ndarray, labels: np.ndarray, alpha: float, seed: int) -> bool:
    """Test by permutation, at level `alpha`, whether any column of `x` is associated with any of `labels`.

    This detects many weak associations of which none is significant alone. The statistic is the sum over
    features of exp(z^2 / 4), where z is that of the rank correlation. Factors shared by many features would
    dominate it, so they are shrunk first, as in a linear mixed model.
    """
    ranks = stats.rankdata(x, axis=0, nan_policy="omit") if np.isnan(x).any() else stats.rankdata(x, axis=0)
    ranks = _normalize_columns(np.nan_to_num(ranks - (np.isfinite(ranks).sum(axis=0) + 1) / 2))
    if not ranks.any():
        return False
    eigenvalues, eigenvectors = np.linalg.eigh(ranks @ ranks.T)
    eigenvalues = np.maximum(eigenvalues, 0) * min(x.shape) / eigenvalues.sum()
    whitening = (eigenvectors / np.sqrt(1 + eigenvalues / _SHRINKAGE_EIGENVALUE)) @ eigenvectors.T
    ranks = _normalize_columns(whitening @ ranks).astype(np.float32)
    labels = labels - labels.mean(axis=0)

    def compute_statistics(permutations: np.ndarray) -> np.ndarray:
        squared_correlations = sum(
            (_normalize_columns(whitening @ label[permutations].T).T.astype(np.float32) @ ranks) ** 2
            for label in labels.T
        )
        return special.logsumexp(_EXPONENT_SCALE * len(x) * squared_correlations, axis=1)

    rng = np.random.default_rng(seed)
    rows = np.arange(len(x))
    threshold = compute_statistics(rows[None])[0] * (1 - 1e-5)  # a tie within rounding error is an exceedance
    min_permutation_count = min(_TARGET_EXCEEDANCES / max(alpha, 1e-9), _MAX_PERMUTATIONS)
    batch_count = int(np.ceil(min_permutation_count / _PERMUTATIONS_PER_BATCH))
    max_exceedances = alpha * (batch_count * _PERMUTATIONS_PER_BATCH + 1)
    exceedance_count = 1  # the observed labels
    for _ in range(batch_count):
        permutations = rng.permuted(np.tile(rows, (_PERMUTATIONS_PER_BATCH, 1)), axis=1)
        exceedance_count += int((compute_statistics(permutations) >= threshold).sum())
        if exceedance_count > max_exceedances:
            return False
    return True


def _residualize_candidates(covariates: np.ndarray, candidates: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the residuals of each candidate's regression on the covariates, times each row's weight."""
    weight = weight.astype(np.float32)
    design = np.vstack([np.ones(len(weight), np.float32), covariates])
    inverse_gram = np.linalg.pinv((design * weight).astype(float) @ design.T, 1e-7, hermitian=True)
    coefficients = (candidates @ (design * weight).T @ inverse_gram).astype(np.float32)
    residualized = candidates - coefficients @ design
    residualized *= weight
    return residualized


def _normalize_columns(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-30)
