"""The rows that a process is conditioned on."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jaxtp._core.checks import MAX_WIDTH, Data, as_count, as_data, as_noise_scale
from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import cast
from jaxtp._core.types import Array, Inputs, PerPoint, Scalar, Shape, Targets


class Rows(eqx.Module):
    """Training rows. Those that are masked out hold no NaN, and their targets are zero."""

    x: Inputs
    y: Targets
    mask: Bool[Array, " points"]
    noise_scale: PerPoint

    @property
    def counted_inputs(self) -> Bool[Array, " points *ones"]:
        """The mask, shaped to broadcast against `x`."""
        return jnp.expand_dims(self.mask, tuple(range(1, self.x.ndim)))

    def noise(self, ratio: Scalar) -> PerPoint:
        """What to add to the kernel's diagonal; a masked row becomes a row of the identity."""
        return jnp.where(self.mask, ratio * self.noise_scale, 1)


def as_rows(data: Data, noise_scale: ArrayLike | None) -> Rows:
    """Checked data, with a mask and a noise scale even where none was given."""
    mask = np.ones(len(data.x), bool) if data.mask is None else data.mask
    return Rows(data.x, data.y, mask, as_noise_scale(noise_scale, len(data.x)))


def cleaned(rows: Rows, dtype: np.dtype) -> Rows:
    """The rows in `dtype`, with nothing in the masked ones that could spoil a sum."""
    rows = cast(rows, dtype)
    x = jnp.where(rows.counted_inputs | jnp.isfinite(rows.x), rows.x, 0)
    return Rows(x, jnp.where(rows.mask[:, None], rows.y, 0), rows.mask, rows.noise_scale)


def training_data(
    x: ArrayLike | None,
    y: ArrayLike | None,
    out_size: int | None,
    shape: Shape = (1,),
    mask: ArrayLike | None = None,
) -> Data:
    """The checked `x` and `y`. Both `None` means the prior: no rows, of this `shape`."""
    if x is None and y is None:
        outputs = () if out_size is None else (as_count(out_size, "out_size", most=MAX_WIDTH),)
        x, y = np.zeros((0, *shape)), np.zeros((0, *outputs))
    elif out_size is not None:
        raise JaxtpError("out_size is for the prior (x=None, y=None); with data, y decides it.")
    return as_data(x, y, mask)
