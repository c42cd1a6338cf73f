"""Scores of predicted probabilities. They have the classes on a last axis, and `y` has labels."""

import numpy as np

_BINS = 10


def log_loss(probabilities: np.ndarray, y: np.ndarray) -> float:
    """Minus the mean log probability of the labels."""
    own = np.take_along_axis(probabilities, y[..., None], axis=-1)
    return -float(np.log(np.maximum(own, np.finfo(float).tiny)).mean())


def error_rate(probabilities: np.ndarray, y: np.ndarray) -> float:
    """The share of the labels that are not the most probable."""
    return float(np.mean(probabilities.argmax(axis=-1) != y))


def calibration_error(probabilities: np.ndarray, y: np.ndarray) -> float:
    """The mean difference between confidence and accuracy, over ten equal ranges of the first."""
    confidence, is_right = probabilities.max(axis=-1), probabilities.argmax(axis=-1) == y
    ranges = (_BINS * confidence).astype(int).clip(0, _BINS - 1)
    return float(
        np.abs(np.bincount(ranges.ravel(), np.ravel(confidence - is_right))).sum() / y.size
    )
