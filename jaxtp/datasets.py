"""Small built-in problems."""

import numpy as np


def sine() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eight noisy values of a sine wave on [−1, 1], and eight test points on [−1.5, 1.5].

    Returns:
        `x`, `y` and `x_test`, each with shape (8,).
    """
    x = np.array([-1.0, -0.7, -0.45, -0.2, 0.1, 0.35, 0.6, 1.0])
    y = np.array([-0.19, -0.93, -0.88, -0.61, 0.35, 0.79, 1.02, 0.11])
    return x, y, np.linspace(-1.5, 1.5, 8)
