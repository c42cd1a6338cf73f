"""Checks of users' arguments. Shapes are always checked; values wherever they are not traced."""

import numbers
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import prng_key
from jaxtyping import Bool, UInt32
from numpy.typing import ArrayLike

from jaxtp._core.columns import check_columns
from jaxtp._core.errors import MAX_PREDICTED_WIDTH, JaxtpError, TooLargeError, check_limit
from jaxtp._core.memory import format_bytes
from jaxtp._core.precision import is_traced
from jaxtp._core.types import Array, Inputs, Key, PerPoint, Targets

MAX_WIDTH = 2**24
Width: TypeAlias = int | Iterable[int]  # One for all the hidden layers, or one for each.


class Data(NamedTuple):
    """Checked training data. `outputs_axis` says whether `y` came as a matrix."""

    x: Inputs
    y: Targets
    mask: Bool[Array, " points"] | None
    outputs_axis: bool


def check_unmasked(value: object, name: str) -> None:
    """Refuse masked entries, whose hidden values NumPy would hand over like any others."""
    if isinstance(value, list | tuple):
        rows = [index for index, row in enumerate(value) if np.ma.is_masked(row)]
    elif isinstance(value, np.ma.MaskedArray):
        rows = np.unique(np.atleast_1d(value.mask).nonzero()[0]).tolist()
    else:
        return
    if rows:
        raise JaxtpError(
            f"{name} has a masked entry in row {rows[0]} (counting from 0; {len(rows)} such in "
            "all). Drop those rows, or give them values with .filled()."
        )


def as_floats(value: ArrayLike, name: str) -> Array:
    """A floating-point array from an array, list, Series or DataFrame."""
    if is_traced(value):
        array = jnp.asarray(value)
        return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)
    check_unmasked(value, name)
    try:
        check_columns(value, name)
        host = np.asarray(value)
        if value is None or host.dtype.kind in "cUSMm":
            raise TypeError(f"got {value!r}" if host.ndim == 0 else f"its type is {host.dtype}")
        # Always a copy, for the reason that `fresh` gives.
        return host.astype(np.float32 if host.dtype == np.float32 else np.float64)
    except JaxtpError:
        raise
    except (TypeError, ValueError) as error:
        raise JaxtpError(f"{name} must hold real numbers: {error}.") from None


def check_finite(array: Array, name: str, mask: Array | None = None) -> None:
    """Refuse NaN and infinity, naming the first row that counts and has one."""
    if is_traced(array, mask):
        return
    bad = ~np.isfinite(np.asarray(array)).all(axis=tuple(range(1, array.ndim)))
    rows = np.flatnonzero(bad if mask is None else bad & mask)
    if rows.size:
        raise JaxtpError(
            f"{name} has NaN or infinity in row {rows[0]} (counting from 0; {rows.size} such "
            "in all). Drop or fill those rows."
        )


def as_rows(value: ArrayLike, name: str, columns: str) -> Array:
    """A matrix from an array of shape (rows,) or (rows, columns)."""
    array = as_floats(value, name)
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise JaxtpError(f"{name} must have shape (rows,) or (rows, {columns}), got {array.shape}.")
    return array[:, None] if array.ndim == 1 else array


def _as_points(value: ArrayLike, name: str) -> Inputs:
    """Vectors, sequences or images, with the features or the channels last."""
    array = as_floats(value, name)
    if array.ndim <= 2:
        return as_rows(array, name, "features")
    if array.ndim > 4 or 0 in array.shape[1:]:
        raise JaxtpError(
            f"{name} must have shape (rows, features), (rows, length, channels) or (rows, height, "
            f"width, channels), got {array.shape}."
        )
    return array


def as_inputs(x: ArrayLike, name: str, like: Inputs | None = None) -> Inputs:
    """Finite inputs, whose rows have the shape of those of `like`."""
    rows = _as_points(x, name)
    if like is not None and rows.shape[1:] != like.shape[1:]:
        each = ", ".join(map(str, like.shape[1:]))
        raise JaxtpError(
            f"{name} has shape {np.shape(x)}, but the other inputs have shape {like.shape}, so "
            f"it must be (rows, {each}). One point is one row: (1, {each})."
        )
    check_finite(rows, name)
    return rows


def _as_mask(value: ArrayLike, rows: int) -> Bool[Array, " points"]:
    mask = as_floats(value, "mask")
    if mask.shape != (rows,):
        raise JaxtpError(f"mask must have shape ({rows},) like x, got {mask.shape}.")
    if not is_traced(mask) and not np.isin(mask, (0, 1)).all():
        raise JaxtpError("mask must be True for each row that counts and False for the rest.")
    return mask != 0


def _masked_as_nan(value: ArrayLike) -> ArrayLike:
    if not isinstance(value, np.ma.MaskedArray):
        return value
    return np.where(np.ma.getmaskarray(value), np.nan, value.data)


def as_data(x: ArrayLike | None, y: ArrayLike | None, mask: ArrayLike | None = None) -> Data:
    """Training data as matrices."""
    if x is None or y is None:
        raise JaxtpError(f"{'x' if x is None else 'y'} is None, but training needs both x and y.")
    if mask is not None:  # A masked entry is then refused like NaN: only in a row that counts.
        x, y = _masked_as_nan(x), _masked_as_nan(y)
    y = as_floats(y, "y")
    inputs = _as_points(x, "x")
    targets = as_rows(y, "y", "outputs")
    if len(inputs) != len(targets):
        raise JaxtpError(f"x has {len(inputs)} rows but y has {len(targets)}; they must match.")
    counted = None if mask is None else _as_mask(mask, len(inputs))
    check_finite(inputs, "x", counted)
    check_finite(targets, "y", counted)
    return Data(inputs, targets, counted, outputs_axis=y.ndim == 2)


def as_parameter(
    value: ArrayLike, name: str, *, positive: bool = False, vector: bool = False
) -> Array:
    """A non-negative hyperparameter, kept in NumPy float64 so that JAX does not round it."""
    if hasattr(value, "log_prob"):
        raise JaxtpError(f"{name} must be a number: it cannot have a prior.")
    array = as_floats(value, name)
    if array.ndim > (1 if vector else 0):
        expected = "one number or a list of numbers" if vector else "one number"
        raise JaxtpError(f"{name} must be {expected}, got shape {array.shape}.")
    if is_traced(array):
        return array
    values = np.array(array, np.float64)
    if not (np.isfinite(values) & (values > 0 if positive else values >= 0)).all():
        expected = "positive" if positive else "zero or positive"
        raise JaxtpError(f"{name} must be finite and {expected}, got {array.tolist()}.")
    return values


def as_noise_scale(value: ArrayLike | None, rows: int) -> PerPoint:
    """A factor on the noise variance of each row; `None` means one."""
    scale = as_parameter(1.0 if value is None else value, "noise_scale", vector=True)
    if scale.shape not in ((), (rows,)):
        raise JaxtpError(f"noise_scale must have shape ({rows},) like x, got {scale.shape}.")
    return scale * np.ones(rows)


def as_count(value: object, name: str, least: int = 1, most: int | None = None) -> int:
    """A whole number that is at least `least`, and not past the limit `most`."""
    if isinstance(value, Array) and value.shape == () and not is_traced(value):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise JaxtpError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    if most is not None:
        check_limit(int(value), most, name)
    return int(value)


def is_listed(value: object) -> TypeGuard[Iterable[object]]:
    """Whether a value holds several: a list or an array, say, but not text."""
    return np.iterable(value) and not isinstance(value, str)


def as_widths(width: Width, depth: int, drawn: bool = True) -> tuple[int, ...]:
    """One width per hidden layer. Neurons that are `drawn` have a far lower limit."""
    given = list(width) if is_listed(width) else [width] * depth
    if len(given) != depth:
        raise JaxtpError(f"width has {len(given)} entries, but there are {depth} hidden layers.")
    widths = tuple(as_count(each, "width", most=MAX_PREDICTED_WIDTH) for each in given)
    if drawn and max(widths) > MAX_WIDTH:
        raise TooLargeError(
            f"width {max(widths):,} is past the limit of {MAX_WIDTH:,}: one layer would take "
            f"{format_bytes(8 * max(widths))} of memory for each input row. Use condition() for "
            "the infinite-width limit, or expand() for the distance to it."
        )
    return widths


def key_words(key: object) -> UInt32[Array, " words"]:
    """The data of one typed or legacy key. Unless traced it is on the host, tied to no device."""
    words = key
    if isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, prng_key):
        words = jax.random.key_data(key)
    if isinstance(words, Array) and words.dtype == np.uint32 and words.shape in ((2,), (4,)):
        return words if is_traced(words) else np.asarray(words)
    raise JaxtpError(f"key must be one JAX random key, such as jax.random.key(0), got {key!r}.")


def as_key(key: object) -> Key:
    """A Threefry key, from one of any kind. Under `vmap`, rbg's draws depend on the batch."""
    words = key_words(key)
    threefry = jax.random.wrap_key_data(jnp.asarray(words[:2]), impl="threefry2x32")
    for word in words[2:]:
        threefry = jax.random.fold_in(threefry, word)
    return threefry
