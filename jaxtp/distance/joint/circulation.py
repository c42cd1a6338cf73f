"""A closer upper bound on the joint W₁: the flux, less what only goes round in circles.

A flow with no divergence moves no mass, so W₁ ≤ ∫ ‖m + v‖ for each such v. For any antisymmetric
matrix A of functions, v_i = Σ_j ∂_j (A_ij p_∞) is one. Here A is quadratic in the longest whitened
coordinates, which suits a wide network, whose flux is p_∞ times a cubic. It is fitted to the flux
of half of the draws, and scored on that of the other half, at other points.
"""

import numpy as np
import scipy
from jaxtyping import Float

from jaxtp._numerics.estimate import Estimate, Jackknifed, mean_of
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.joint.flux import Flux, flux_length

Slopes = Float[np.ndarray, "cloud terms*coordinates"]
Circulation = Float[np.ndarray, "terms*coordinates coordinates"]
_MOST_COORDINATES = 8
_POINTS_AN_ITERATION = 100  # More iterations would only fit the points' own noise.
_SOFTENING = 0.01  # Of a vector's length near zero, beside the mean length.


def _lengths_of_coordinates(frame: Frame) -> Float[np.ndarray, " coordinates"]:
    return np.repeat(frame.scales, frame.loc.shape[1])


def _slopes(frame: Frame, flux: Flux) -> Slopes:
    """The whitened gradient of p_∞ times each term of A, over the points' density."""
    whitened = flux.cloud / _lengths_of_coordinates(frame)
    z = whitened[:, :_MOST_COORDINATES]
    of_log_density = 2 * frame.log_slope(whitened[:, :, None])[:, None] * z
    # A term is a product of two factors, each a coordinate or a constant.
    factors = np.column_stack([z / 2, np.ones(len(z))])
    of_factors = np.eye(factors.shape[1], z.shape[1]) / 2
    left, right = np.tril_indices(factors.shape[1])
    slopes = (factors[:, left] * factors[:, right])[:, :, None] * of_log_density[:, None]
    slopes += (
        factors[:, left, None] * of_factors[right] + factors[:, right, None] * of_factors[left]
    )
    return (slopes * flux.density[:, None, None]).reshape(len(z), -1).astype(np.float32)


def _fitted(frame: Frame, flux: Flux, slopes: Slopes) -> Circulation:
    """The matrix that takes `slopes` to the v that shortens this flux most."""
    lengths = _lengths_of_coordinates(frame)[:_MOST_COORDINATES]
    count = len(lengths)
    to_units = lengths / np.hypot(lengths[:, None], lengths)
    unit = np.linalg.norm(flux.vectors.whole, axis=1).mean()
    moved, fixed = np.split(flux.vectors.whole / unit, [count], axis=1)
    fixed_squares = np.sum(fixed**2, axis=1) + _SOFTENING**2

    def antisymmetric(entries: np.ndarray) -> np.ndarray:
        return entries - entries.swapaxes(1, 2)

    def circulation(entries: np.ndarray) -> Circulation:
        matrices = antisymmetric(entries.reshape(-1, count, count)) * to_units
        return matrices.reshape(-1, count).astype(np.float32)

    def length_and_gradient(entries: np.ndarray) -> tuple[float, np.ndarray]:
        vectors = moved + slopes @ circulation(entries)
        norms = np.sqrt(np.sum(vectors**2, axis=1) + fixed_squares)
        gradient = slopes.T @ (vectors / norms[:, None]).astype(np.float32) / len(norms)
        return norms.mean(), antisymmetric(gradient.reshape(-1, count, count) * to_units).ravel()

    found = scipy.optimize.minimize(
        length_and_gradient,
        np.zeros(slopes.shape[1] * count),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": len(slopes) // _POINTS_AN_ITERATION},
    )
    return unit * circulation(found.x)


def _length_with(flux: Flux, added: np.ndarray) -> Estimate:
    added = np.pad(added, [(0, 0), (0, flux.cloud.shape[1] - added.shape[1])])
    vectors = Jackknifed(flux.vectors.whole + added, flux.vectors.left_out + added)
    return flux_length(flux._replace(vectors=vectors)).estimate


def straightened_length(frame: Frame, flux: Flux) -> Estimate:
    """∫ ‖m + v‖, for the v that the other half of the draws gives."""
    first, second = ((half, _slopes(frame, half)) for half in flux.halves())
    return mean_of(
        [
            _length_with(scoring, slopes @ _fitted(frame, *choosing))
            for choosing, (scoring, slopes) in [(second, first), (first, second)]
        ]
    )
