"""Activation functions: the built-in ones by name, and users' own."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.options.limits import check_magnitude
from jaxtp._core.precision import in_float64, is_traced
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array
from jaxtp._numerics import closed_forms, special
from jaxtp._numerics.closed_forms import PairKernel

ActivationLike: TypeAlias = str | Callable[[Array], Array]

_FINE_GRID = np.sinh(np.linspace(-5, 5, 2**15, dtype=np.float32))


def _is_elementwise(fn: Callable[[Array], Array]) -> bool:
    """Whether it gives each entry of an array what it gives that entry alone."""
    z = np.sinh(np.linspace(-5, 5.5, 12, dtype=np.float32))[np.arange(12) * 5 % 12].reshape(3, 4)
    with jax.ensure_compile_time_eval(), usual_promotion():
        together = fn(jnp.asarray(z))
        alone = jax.vmap(fn)(jnp.asarray(z.reshape(-1, 1, 1)))
    if np.iscomplexobj(together):
        raise TypeError("Its values are complex.")
    if np.shape(together) != z.shape or np.shape(alone) != (z.size, 1, 1):
        return False
    if is_traced(together, alone):  # It holds a traced parameter, so only shapes can be checked.
        return True
    return np.allclose(np.ravel(together), np.ravel(alone), rtol=1e-4, atol=1e-6, equal_nan=True)


def _check_elementwise(fn: Callable[[Array], Array]) -> None:
    not_elementwise = JaxtpError(
        f"The activation {fn!r} is not elementwise: its value for one neuron depends on the "
        "others, or on their number, as with softmax or a normalisation. Give a function that "
        "treats each entry of an array alone, with jnp.where in place of `if`."
    )
    try:
        is_elementwise = _is_elementwise(fn)
    except TypeError as error:
        raise JaxtpError(
            f"The activation {fn!r} must take one JAX array of any shape, and give a real "
            "number for each entry: write it with jax.numpy, not NumPy."
        ) from error
    except (ValueError, IndexError, AssertionError) as error:
        raise not_elementwise from error
    if not is_elementwise:
        raise not_elementwise


@dataclasses.dataclass(frozen=True)
class Activation:
    """An activation function, with a closed form for its kernel if you have one.

    Args:
        fn: The function, applied to each element of an array.
        kernel: `kernel(var1, var2, cov)` = E[fn(u) fn(v)] for centred Gaussians with these
            variances and this covariance. It must broadcast. Without it, quadrature is used.
        name: Identifies the activation in a sweep's folder, so that the sweep can resume.

    Example:
        ```python
        square = jaxtp.Activation(jnp.square, kernel=lambda v1, v2, c: v1 * v2 + 2 * c**2)
        jaxtp.kernel(jaxtp.MLP(1, square), [0.0, 1.0])
        ```
    """

    fn: Callable[[Array], Array]
    _: dataclasses.KW_ONLY
    kernel: PairKernel | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if not callable(self.fn) or not (self.kernel is None or callable(self.kernel)):
            raise JaxtpError("An Activation's fn and kernel must be functions.")
        if not isinstance(self, BuiltIn):
            _check_elementwise(self.fn)

    def __call__(self, z: Array) -> Array:
        return self.fn(z)


@dataclasses.dataclass(frozen=True, repr=False)
class BuiltIn(Activation):
    """An activation that can be rebuilt from its name. One that `saturates` is flat far out."""

    saturates: bool = False
    kinked: bool = False

    def __repr__(self) -> str:
        return repr(self.name)

    def __reduce__(self) -> tuple[Callable[[str], Activation], tuple[str | None]]:
        return as_activation, (self.name,)


def roughly(activation: Activation) -> Callable[[Array], Array]:
    """The function to seven digits, where float32 is both much faster and safe from overflow.

    The variance of that rounding is ten thousand times less than a finite layer's jitter.
    """
    if isinstance(activation, BuiltIn) and activation.saturates:
        return lambda z: activation(z.astype(np.float32)).astype(z.dtype)
    return activation


def _slopes(activation: Activation) -> np.ndarray | None:
    try:
        return np.asarray(jax.grad(lambda z: activation(z).sum())(_FINE_GRID[None]))[0]
    except (TypeError, ValueError, NotImplementedError):  # It has none, as `z > 0` has not.
        return None


@functools.cache
def is_continuous(activation: Activation) -> bool:
    """Whether a derivative accounts for all its change: it has no jump and no false slope."""
    if isinstance(activation, BuiltIn):
        return True
    z = _FINE_GRID
    if (slopes := _slopes(activation)) is None:
        return False
    changes = np.diff(np.asarray(activation(z[None]))[0])
    missed = np.abs(changes - np.diff(z) * (slopes[1:] + slopes[:-1]) / 2)
    importance = 1 / (1 + z[1:] ** 2)
    return bool(importance @ missed < 2e-3 * (importance @ np.abs(changes)))


@functools.cache
def is_kinked(activation: Activation) -> bool:
    """Whether it is continuous and its slope is not."""
    if isinstance(activation, BuiltIn):
        return activation.kinked
    with jax.ensure_compile_time_eval():
        if not is_continuous(activation):
            return False
        slopes = np.asarray(_slopes(activation))[np.abs(_FINE_GRID) < 8]
    return bool(np.abs(np.diff(slopes)).max() > 0.05 * np.abs(slopes).max())


def leaky_relu(slope: float = 0.01) -> Activation:
    """The activation that is `z` above zero and `slope * z` below, with its closed form."""
    try:
        number = float(slope)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise JaxtpError(f"The slope of leaky_relu must be a finite number, got {slope!r}.")
    check_magnitude(number, "The slope of leaky_relu")
    return _leaky_relu(number)


@functools.cache  # Equal slopes give one object, and so one compilation.
def _leaky_relu(slope: float) -> BuiltIn:
    fn = functools.partial(jax.nn.leaky_relu, negative_slope=slope)
    kernel = functools.partial(closed_forms.leaky_relu, slope)
    return BuiltIn(fn, kernel=kernel, name=f"leaky_relu({slope!r})", kinked=True)


def _gelu(z: Array) -> Array:
    return 0.5 * z * (1 + special.erf(z * math.sqrt(0.5)))


_NAMED: dict[str, Activation] = {
    "erf": BuiltIn(special.erf, kernel=closed_forms.erf, name="erf", saturates=True),
    "relu": BuiltIn(jax.nn.relu, kernel=closed_forms.relu, name="relu", kinked=True),
    "leaky_relu": leaky_relu(),
    "abs": BuiltIn(
        jnp.abs, kernel=functools.partial(closed_forms.leaky_relu, -1.0), name="abs", kinked=True
    ),
    "gelu": BuiltIn(_gelu, kernel=closed_forms.gelu, name="gelu"),
    "sin": BuiltIn(jnp.sin, kernel=closed_forms.sin, name="sin"),
    "identity": BuiltIn(jax.nn.identity, kernel=closed_forms.identity, name="identity"),
    "tanh": BuiltIn(jnp.tanh, kernel=closed_forms.tanh, name="tanh", saturates=True),
    "sigmoid": BuiltIn(jax.nn.sigmoid, kernel=closed_forms.sigmoid, name="sigmoid", saturates=True),
    "elu": BuiltIn(jax.nn.elu, name="elu"),
    "softplus": BuiltIn(jax.nn.softplus, name="softplus"),
    "silu": BuiltIn(jax.nn.silu, name="silu"),
}

# jax.nn.gelu is absent on purpose: by default it is the tanh approximation, 5e-4 from "gelu".
_SAME_FUNCTIONS: dict[str, tuple[object, ...]] = {
    "erf": (jax.scipy.special.erf, jax.lax.erf),
    "leaky_relu": (jax.nn.leaky_relu,),
    "abs": (jnp.absolute, jnp.fabs, jax.lax.abs, abs),
    "sin": (jax.lax.sin,),
    "tanh": (jax.nn.tanh, jax.lax.tanh),
    "sigmoid": (jax.scipy.special.expit, jax.lax.logistic),
    "silu": (jax.nn.swish,),
}


def built_in_of(function: object) -> Activation | None:
    """The built-in one, if this is its very function."""
    for name, known in _NAMED.items():
        if any(function is fn for fn in (known.fn, *_SAME_FUNCTIONS.get(name, ()))):
            return known
    return None


def as_activation(value: ActivationLike) -> Activation:
    """An `Activation` from a name, a function or an `Activation`."""
    if isinstance(value, Activation):
        return value
    if isinstance(value, str):
        if match := re.fullmatch(r"leaky_relu\((.*)\)", value):
            return leaky_relu(match[1])  # type: ignore[arg-type]
        if value not in _NAMED:
            raise unknown("activation", value, _NAMED)
        return _NAMED[value]
    if not callable(value):
        raise JaxtpError(f"activation must be a name or a function, got {value!r}.")
    return built_in_of(value) or Activation(value)


def built_in_like(activation: Activation) -> Activation:
    """The built-in one that has its values, and so a name and any closed form, or else itself."""
    if isinstance(activation, BuiltIn):
        return activation
    z = np.sinh(np.linspace(-12, 12, 1001))[None]
    with in_float64():
        values = np.asarray(activation(jnp.asarray(z)))
        slope = -float(activation(jnp.full((1, 1), -1.0))[0, 0])
        leaky = [leaky_relu(slope)] if 0 < slope < 1 else []
        for known in [*_NAMED.values(), *leaky]:
            if np.allclose(values, known(jnp.asarray(z)), rtol=1e-10, atol=1e-12):
                return known
    return activation
