"""The exact posterior of the infinitely wide network."""

import dataclasses
import functools
import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jaxtp._runtime.checks import MAX_WIDTH, Data, as_count, as_data, as_inputs, as_noise_scale
from jaxtp._runtime.display import numbers_of
from jaxtp._runtime.errors import JaxtpError, NumericalError, PrecisionWarning
from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.precision import cast, float_dtype, fresh, is_traced
from jaxtp._runtime.promotion import usual_promotion
from jaxtp._runtime.types import Array, Inputs, Key, PerPoint, Scalar, Shape, Targets
from jaxtp.kernels.blocks import map_rows
from jaxtp.kernels.kernel import NUM_SAMPLES, Kernel, check_kernel
from jaxtp.laws.joint import Joint
from jaxtp.laws.marginals import Marginals, marginals_of
from jaxtp.model.model import Model, check_model
from jaxtp.model.network import check_features
from jaxtp.model.scale_prior import ScalePrior
from jaxtp.process import gram

_BLOCK_ROWS = 1024
_CLEAR = 10  # A variance this many times its rounding is right to a few percent.
_MAGNIFIED = 100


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

    def noise(self, prior: ScalePrior) -> PerPoint:
        """What to add to the kernel's diagonal; a masked row becomes a row of the identity."""
        return jnp.where(self.mask, prior.noise_ratio * self.noise_scale, 1)


class Process(eqx.Module):
    """A Student-t, Gaussian or elliptical process, as `condition` returns it.

    Attributes:
        ok: False if the factorisation failed or lost all its digits, or an integral over σ² has
            not converged. Outside `jit` and `vmap` that raises instead.
    """

    _prior: ScalePrior
    _kernel: Kernel
    _rows: Rows
    _conditioned: gram.Conditioned
    _rounding: Scalar  # Of the kernel's entries, relative to them.
    ok: Bool[Array, ""]
    _outputs_axis: bool = eqx.field(static=True)
    _masked: bool = eqx.field(static=True)

    @property
    def log_evidence(self) -> Scalar:
        """ln p(y | x)."""
        return self._conditioned.log_evidence

    @property
    def sigma2(self) -> ScalePrior:
        """The posterior of σ², with its `mean`."""
        return self._conditioned.sigma2

    def __repr__(self) -> str:
        figures = f"log_evidence={numbers_of(self.log_evidence)}, sigma2={self.sigma2!r}"
        return f"<{type(self).__name__} given {len(self._rows.x)} rows: {figures}>"

    def predict(
        self, x: ArrayLike, *, noisy: bool = False, noise_scale: ArrayLike | None = None
    ) -> Marginals:
        """The marginal laws of f at the rows of `x`, or of new observations if `noisy`.

        `noise_scale` multiplies each row's noise variance, as in `condition`. It implies `noisy`.
        """
        x = self._inputs(x)
        result, is_rounding = _predict(self, x, _test_noise(noisy, noise_scale, len(x)))
        check_kernel(result.scale)
        _warn_of_rounding(is_rounding, self._rows.x.dtype)
        return result

    def joint(
        self, x: ArrayLike, *, noisy: bool = False, noise_scale: ArrayLike | None = None
    ) -> Joint:
        """The joint law at the rows of `x`. The other arguments are as in `predict`."""
        x = self._inputs(x)
        require_memory(
            3 * len(x) * (len(x) + len(self._rows.x)) * self._rows.x.dtype.itemsize,
            f"The joint law of {len(x):,} points",
            "Use predict(), whose marginals take bounded memory.",
        )
        result, is_rounding = _joint(self, x, _test_noise(noisy, noise_scale, len(x)))
        check_kernel(result.scale_matrix)
        _warn_of_rounding(is_rounding, self._rows.x.dtype)
        return result

    def loo(self) -> Marginals:
        """The law of each observation, noise included, given all the other rows."""
        result = _loo(self)
        result.law.checked(result.scale)
        return result

    def update(
        self, x: ArrayLike, y: ArrayLike, *, noise_scale: ArrayLike | None = None
    ) -> "Process":
        """The process given these rows as well, at a cost of k² a row instead of k³ in all."""
        rows = _as_rows(as_data(x, y), noise_scale)
        self._inputs(x)
        if rows.y.shape[1] != self._rows.y.shape[1]:
            raise JaxtpError(
                f"y has shape {np.shape(y)}, but the process has {self._rows.y.shape[1]} outputs."
            )
        require_room(len(rows.x) + len(self._rows.x), self._rows.x.dtype)
        return _checked(_update(self, rows))

    def _inputs(self, x: ArrayLike) -> Inputs:
        x = as_inputs(x, "x", like=self._rows.x if len(self._rows.x) else None)
        check_features(self._kernel.net, x)
        return x

    def _cross(self, x: Inputs) -> gram.Cross:
        if not len(self._rows.x):  # The prior knows no number of features.
            return jnp.zeros((len(x), 0), x.dtype)
        return self._kernel.matrix(x, self._rows.x) * self._rows.mask

    def _shaped(self, values: Targets) -> Array:
        return values if self._outputs_axis else values[:, 0]

    def _latent(self, x: Inputs) -> tuple[Targets, PerPoint, PerPoint]:
        """The location and the spread, and the spread before any data."""

        def block(x: Inputs) -> tuple[Targets, PerPoint, PerPoint]:
            diagonal = self._kernel.diagonal(x)
            return *self._conditioned.marginal(self._cross(x), diagonal), diagonal

        return map_rows(block, x.astype(self._rows.x.dtype), _BLOCK_ROWS)

    def _is_rounding(self, spread: PerPoint, diagonal: PerPoint) -> Bool[Array, " points"]:
        """Where little is left of the spread but rounding. Without noise, it may truly be zero."""
        is_noisy = (self._rows.noise(self._prior) > 0).all()
        return is_noisy & (spread < _CLEAR * self._rounding * diagonal)


def _or_float64(dtype: np.dtype) -> str:
    return (
        "" if dtype == np.float64 else ', or use float64: jax.config.update("jax_enable_x64", True)'
    )


def _warn_of_rounding(is_rounding: Bool[Array, " points"], dtype: np.dtype) -> None:
    if not is_traced(is_rounding) and (rows := np.flatnonzero(np.asarray(is_rounding))).size:
        warnings.warn(
            f"Rounding in {dtype} spoils the variance at row {rows[0]} of x (counting from 0; "
            f"{rows.size} such in all). Standardise x or raise the noise{_or_float64(dtype)}.",
            PrecisionWarning,
            stacklevel=3,
        )


def _test_noise(noisy: bool, noise_scale: ArrayLike | None, rows: int) -> PerPoint | None:
    return as_noise_scale(noise_scale, rows) if noisy or noise_scale is not None else None


def _as_rows(data: Data, noise_scale: ArrayLike | None) -> Rows:
    mask = np.ones(len(data.x), bool) if data.mask is None else data.mask
    return Rows(data.x, data.y, mask, as_noise_scale(noise_scale, len(data.x)))


def _cleaned(rows: Rows, dtype: np.dtype) -> Rows:
    rows = cast(rows, dtype)
    x = jnp.where(rows.counted_inputs | jnp.isfinite(rows.x), rows.x, 0)
    return Rows(x, jnp.where(rows.mask[:, None], rows.y, 0), rows.mask, rows.noise_scale)


def require_room(rows: int, dtype: np.dtype) -> None:
    """Refuse more training rows than fit in memory."""
    require_memory(
        3 * rows**2 * dtype.itemsize,
        f"Conditioning on {rows:,} training rows",
        "The exact process needs rows x rows matrices: use a subset of the rows.",
    )


@functools.partial(jax.jit, static_argnums=(3, 4))
@usual_promotion()
def _condition(
    prior: ScalePrior, source: Kernel, rows: Rows, outputs_axis: bool, masked: bool
) -> Process:
    dtype = float_dtype(rows.x, rows.y)
    prior, source = cast((prior, source), dtype)
    rows = _cleaned(rows, dtype)
    matrix = source.matrix(rows.x) if len(rows.x) else jnp.zeros((0, 0), dtype)
    if masked:
        matrix = jnp.where(rows.mask[:, None] & rows.mask, matrix, 0)
    count = rows.mask.sum(dtype=dtype)
    conditioned = gram.condition_on_gram(prior, matrix, rows.y, rows.noise(prior), count)
    rounding = source.rounding(rows.x * rows.counted_inputs)
    ok = gram.is_accurate(conditioned, rounding)
    return Process(prior, source, rows, conditioned, rounding, ok, outputs_axis, masked)


@jax.jit
@usual_promotion()
def _update(process: Process, new: Rows) -> Process:
    prior, old = process._prior, process._rows
    rows = new = _cleaned(new, old.x.dtype)
    if len(old.x):
        rows = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), old, new)
    cross = process._cross(new.x)
    among_new = process._kernel.matrix(new.x)
    count = rows.mask.sum(dtype=new.x.dtype)
    conditioned = gram.extend(
        prior, process._conditioned, cross, among_new, new.y, new.noise(prior), count
    )
    rounding = jnp.maximum(process._rounding, process._kernel.rounding(new.x))
    ok = gram.is_accurate(conditioned, rounding)
    return dataclasses.replace(
        process, _rows=rows, _conditioned=conditioned, _rounding=rounding, ok=ok
    )


@jax.jit
@usual_promotion()
def _predict(process: Process, x: Inputs, noise_scale: PerPoint | None) -> tuple[Marginals, Array]:
    loc, spread, diagonal = process._latent(x)
    if noise_scale is not None:
        spread += process._prior.noise_ratio * noise_scale.astype(spread.dtype)
    scale2 = process.sigma2.scale * spread
    marginals = marginals_of(process.sigma2.standard_law, process._shaped(loc), scale2)
    return marginals, process._is_rounding(spread, diagonal)


@jax.jit
@usual_promotion()
def _joint(process: Process, x: Inputs, noise_scale: PerPoint | None) -> tuple[Joint, Array]:
    x = x.astype(process._rows.x.dtype)
    among = process._kernel.matrix(x)
    loc, spread = process._conditioned.joint(process._cross(x), among)
    if noise_scale is not None:
        spread += process._prior.noise_ratio * jnp.diag(noise_scale.astype(x.dtype))
    joint = Joint(process.sigma2.standard_law, process._shaped(loc), process.sigma2.scale * spread)
    return joint, process._is_rounding(jnp.diag(spread), jnp.diag(among))


@jax.jit
@usual_promotion()
def _loo(process: Process) -> Marginals:
    rows, prior, conditioned = process._rows, process._prior, process._conditioned
    index = jnp.arange(len(rows.x))

    def columns(chosen: Array) -> tuple[Array, Array]:
        """Rows of A⁻¹ Y, and the diagonal of A⁻¹."""
        solved, inverse = conditioned.project((chosen[:, None] == index).astype(rows.x.dtype))
        return solved, jnp.sum(inverse**2, axis=0)

    solved, precision = map_rows(columns, index, _BLOCK_ROWS)
    loc, spread = rows.y - solved / precision[:, None], 1 / precision
    others = rows.mask.sum(dtype=loc.dtype) - 1
    if process._masked:  # A masked row is left out already, so it gets an ordinary prediction.
        outside, outside_spread, _ = process._latent(rows.x)
        loc = jnp.where(rows.mask[:, None], loc, outside)
        spread = jnp.where(rows.mask, spread, outside_spread + prior.noise_ratio * rows.noise_scale)
        others = process._shaped(jnp.where(rows.mask, others, others + 1)[:, None])
    quadratic = jnp.sum(conditioned.white**2) - jnp.sum(solved**2, axis=1) / precision
    sigma2 = prior.updated(others * rows.y.shape[1], process._shaped(quadratic[:, None]))
    scale2 = sigma2.scale * process._shaped(spread[:, None])
    return marginals_of(sigma2.standard_law, process._shaped(loc), scale2)


def _checked(process: Process) -> Process:
    """The process, unless it can be seen to have failed."""
    if is_traced(process.ok) or process.ok:
        return process
    rows = process._rows
    if (reason := process._prior.failure()) and gram.is_factorised(
        process._conditioned, process._rounding
    ):
        raise NumericalError(reason)
    if not is_traced(rows, process._prior):
        exact = np.flatnonzero(np.asarray(rows.noise(process._prior)) == 0)
        seen: dict[tuple[float, ...], int] = {}
        for index, row in zip(exact.tolist(), np.asarray(rows.x)[exact], strict=True):
            if (first := seen.setdefault(tuple(row.flat), index)) != index:
                raise NumericalError(
                    f"Rows {first} and {index} of x (counting from 0) are repeated and the noise "
                    "is zero. Give a positive noise_ratio or noise_var, or merge the rows."
                )
    wider = _or_float64(rows.x.dtype)
    if (
        not is_traced(process._rounding)
        and process._rounding > _MAGNIFIED * np.finfo(rows.x.dtype).eps
    ):
        raise NumericalError(
            f"The inputs or the variances are so large that {rows.x.dtype} cannot tell close rows "
            f"apart. Standardise x, lower weight_var or raise the noise{wider}."
        )
    raise NumericalError(
        f"The kernel plus the noise is singular or overflows in {rows.x.dtype}. Raise the noise "
        f"(noise_ratio or noise_var) or standardise x and y{wider}."
    )


def condition(
    model: Model,
    x: ArrayLike | None,
    y: ArrayLike | None,
    *,
    mask: ArrayLike | None = None,
    noise_scale: ArrayLike | None = None,
    kernel_method: str = "auto",
    key: Key | None = None,
    num_samples: int = NUM_SAMPLES,
    out_size: int | None = None,
) -> Process:
    """The exact posterior of the infinitely wide network.

    Args:
        model: The network and its prior.
        x: Inputs, shaped as for `kernel`. `x=None, y=None` gives the prior.
        y: Targets of shape (rows,) or (rows, outputs).
        mask: True for each row that counts. The others count nowhere, so padded data can grow
            inside `lax.scan`.
        noise_scale: Multiplies each row's noise variance.
        kernel_method: The `method` of `kernel`.
        key: The random key of a Monte Carlo kernel.
        num_samples: The samples of a Monte Carlo kernel.
        out_size: The number of outputs of the prior, if it is to have an outputs axis.

    Example:
        ```python
        limit = jaxtp.condition(model, x, y)
        lower, upper = limit.predict(x_test).interval(0.9)
        ```
    """
    check_model(model)
    source = Kernel(model.net, None, kernel_method, key, num_samples)
    data = training_data(x, y, out_size, mask=mask)
    rows = _as_rows(data, noise_scale)
    if len(rows.x):
        check_features(model.net, rows.x)
    require_room(len(rows.x), float_dtype(rows.x, rows.y))
    masked = mask is not None
    return _checked(_condition(fresh(model.prior), source, rows, data.outputs_axis, masked))


def is_safely_ok(process: Process) -> Array:
    """Whether it is `ok` by so much that a different rounding would be too."""
    return gram.is_accurate(process._conditioned, process._rounding, margin=4)


def observed(process: Process) -> tuple[np.ndarray, np.ndarray]:
    """The rows that a process was conditioned on, as matrices on the host."""
    rows = process._rows
    mask = np.asarray(rows.mask)
    return np.asarray(rows.x)[mask], np.asarray(rows.y)[mask]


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
