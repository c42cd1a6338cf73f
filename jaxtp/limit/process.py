"""The exact posterior of the infinitely wide network."""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_data, as_inputs, as_noise_scale
from jaxtp._core.columns import Names, by_name, names_of
from jaxtp._core.display import numbers_of
from jaxtp._core.errors import JaxtpError, NumericalError
from jaxtp._core.memory import require_memory
from jaxtp._core.precision import cast, float_dtype, fresh, is_traced
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, Inputs, Key, PerPoint, Scalar, Targets
from jaxtp.limit.failures import cause_of_failure, warn_of_rounding
from jaxtp.limit.kernels.blocks import map_rows
from jaxtp.limit.kernels.kernel import NUM_SAMPLES, Kernel, check_kernel
from jaxtp.limit.rows import Rows, as_rows, cleaned, training_data
from jaxtp.model.conditioning import gram
from jaxtp.model.laws.joint import Joint
from jaxtp.model.laws.marginals import Marginals, marginals_of
from jaxtp.model.model import Model, check_closed_form, check_model, noise_of
from jaxtp.model.priors.base import ScalePrior
from jaxtp.nn.network import check_features

_BLOCK_ROWS = 1024
_CLEAR = 10  # A variance this many times its rounding is right to a few percent.


class Process(eqx.Module):
    """A Student-t, Gaussian or elliptical process, as `condition` returns it.

    Attributes:
        ok: False if the factorisation failed or lost all its digits, or an integral over σ² has
            not converged. Outside `jit` and `vmap` that raises instead.
    """

    _prior: ScalePrior
    _noise: Scalar  # Its variance over σ² on a training row, which the temperature multiplies.
    _kernel: Kernel
    _rows: Rows
    _conditioned: gram.Conditioned
    _rounding: Scalar  # Of the kernel's entries, relative to them.
    ok: Bool[Array, ""]
    _outputs_axis: bool = eqx.field(static=True)
    _masked: bool = eqx.field(static=True)
    _features: Names = eqx.field(static=True)
    _targets: Names = eqx.field(static=True)
    _temperature: float = eqx.field(static=True)

    @property
    def log_evidence(self) -> Scalar:
        """ln p(y | x)."""
        log_evidence, rows = self._conditioned.log_evidence, self._rows
        if self._temperature == 1:
            return log_evidence
        terms = gram.tempering_terms(rows.noise(self._noise), self._temperature)
        return log_evidence + rows.y.shape[1] * jnp.sum(terms, where=rows.mask)

    @property
    def _new_noise(self) -> Scalar:
        """The variance over σ² of a new observation's noise."""
        return self._noise / self._temperature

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
        warn_of_rounding(is_rounding, self._rows.x.dtype)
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
        warn_of_rounding(is_rounding, self._rows.x.dtype)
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
        rows = as_rows(as_data(self._inputs(x), by_name(y, self._targets, "y")), noise_scale)
        if rows.y.shape[1] != self._rows.y.shape[1]:
            raise JaxtpError(
                f"y has shape {np.shape(y)}, but the process has {self._rows.y.shape[1]} outputs."
            )
        require_room(len(rows.x) + len(self._rows.x), self._rows.x.dtype)
        _check_temperable(rows, self._noise, self._temperature)
        updated = _checked(_update(self, rows))
        return updated if len(self._rows.x) else _named(updated, x, y)

    def _inputs(self, x: ArrayLike) -> Inputs:
        x = by_name(x, self._features, "x")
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
        is_noisy = (self._rows.noise(self._noise) > 0).all()
        return is_noisy & (spread < _CLEAR * self._rounding * diagonal)


def _test_noise(noisy: bool, noise_scale: ArrayLike | None, rows: int) -> PerPoint | None:
    return as_noise_scale(noise_scale, rows) if noisy or noise_scale is not None else None


def _check_temperable(rows: Rows, noise: Scalar, temperature: float) -> None:
    if temperature == 1 or is_traced(rows, noise):
        return
    if np.any(rows.mask & (noise * rows.noise_scale == 0)):
        raise JaxtpError("A row without noise has no density to temper. Use temperature=1.")


def require_room(rows: int, dtype: np.dtype) -> None:
    """Refuse more training rows than fit in memory."""
    require_memory(
        3 * rows**2 * dtype.itemsize,
        f"Conditioning on {rows:,} training rows",
        "The exact process needs rows x rows matrices: use a subset of the rows.",
    )


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
@usual_promotion()
def _condition(
    prior: ScalePrior,
    noise: Scalar,
    source: Kernel,
    rows: Rows,
    outputs_axis: bool,
    masked: bool,
    temperature: float,
) -> Process:
    dtype = float_dtype(rows.x, rows.y)
    prior, noise, source = cast((prior, noise, source), dtype)
    rows = cleaned(rows, dtype)
    matrix = source.matrix(rows.x) if len(rows.x) else jnp.zeros((0, 0), dtype)
    if masked:
        matrix = jnp.where(rows.mask[:, None] & rows.mask, matrix, 0)
    count = rows.mask.sum(dtype=dtype) / temperature
    conditioned = gram.condition_on_gram(prior, matrix, rows.y, rows.noise(noise), count)
    rounding = source.rounding(rows.x * rows.counted_inputs)
    ok = gram.is_accurate(conditioned, rounding)
    return Process(
        prior,
        noise,
        source,
        rows,
        conditioned,
        rounding,
        ok,
        outputs_axis,
        masked,
        None,
        None,
        temperature,
    )


@jax.jit
@usual_promotion()
def _update(process: Process, new: Rows) -> Process:
    prior, old = process._prior, process._rows
    rows = new = cleaned(new, old.x.dtype)
    if len(old.x):
        rows = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), old, new)
    cross = process._cross(new.x)
    among_new = process._kernel.matrix(new.x)
    count = rows.mask.sum(dtype=new.x.dtype) / process._temperature
    conditioned = gram.extend(
        prior, process._conditioned, cross, among_new, new.y, new.noise(process._noise), count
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
        spread += process._new_noise * noise_scale.astype(spread.dtype)
    scale2 = process.sigma2.scale * spread
    marginals = marginals_of(
        process.sigma2.standard_law, process._shaped(loc), scale2, process._targets
    )
    return marginals, process._is_rounding(spread, diagonal)


@jax.jit
@usual_promotion()
def _joint(process: Process, x: Inputs, noise_scale: PerPoint | None) -> tuple[Joint, Array]:
    x = x.astype(process._rows.x.dtype)
    among = process._kernel.matrix(x)
    loc, spread = process._conditioned.joint(process._cross(x), among)
    if noise_scale is not None:
        spread += process._new_noise * jnp.diag(noise_scale.astype(x.dtype))
    law, scale_matrix = process.sigma2.standard_law, process.sigma2.scale * spread
    joint = Joint(law, process._shaped(loc), scale_matrix, process._targets)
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
        spread = jnp.where(rows.mask, spread, outside_spread + process._noise * rows.noise_scale)
        others = process._shaped(jnp.where(rows.mask, others, others + 1)[:, None])
    quadratic = jnp.sum(conditioned.white**2) - jnp.sum(solved**2, axis=1) / precision
    count = others * rows.y.shape[1] / process._temperature
    sigma2 = prior.updated(count, process._shaped(quadratic[:, None]))
    spread += (process._new_noise - process._noise) * rows.noise_scale
    scale2 = sigma2.scale * process._shaped(spread[:, None])
    return marginals_of(sigma2.standard_law, process._shaped(loc), scale2, process._targets)


def _checked(process: Process) -> Process:
    """The process, unless it can be seen to have failed."""
    if is_traced(process.ok) or process.ok:
        return process
    cause = cause_of_failure(process._rows, process._noise, process._conditioned, process._rounding)
    raise NumericalError(cause)


def _named(process: Process, x: object, y: object) -> Process:
    """The process with the names of these tables' columns, to which later tables are matched."""
    return dataclasses.replace(process, _features=names_of(x), _targets=names_of(y))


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
    check_model(model, "condition")
    check_closed_form(model, "condition")
    source = Kernel(model.net, None, kernel_method, key, num_samples)
    data = training_data(x, y, out_size, mask=mask)
    rows = as_rows(data, noise_scale)
    if len(rows.x):
        check_features(model.net, rows.x)
    require_room(len(rows.x), float_dtype(rows.x, rows.y))
    masked, temperature = mask is not None, model.likelihood.temperature
    _check_temperable(rows, noise_of(model), temperature)
    prior, noise = fresh((model.prior, noise_of(model)))
    process = _condition(prior, noise, source, rows, data.outputs_axis, masked, temperature)
    return _named(_checked(process), x, y)


def is_safely_ok(process: Process) -> Array:
    """Whether it is `ok` by so much that a different rounding would be too."""
    return gram.is_accurate(process._conditioned, process._rounding, margin=4)


def in_training_order(process: Process, x: ArrayLike) -> np.ndarray:
    """New inputs on the host, with their columns as in the rows that it was conditioned on."""
    return np.asarray(process._inputs(x))


def observed(process: Process) -> tuple[np.ndarray, np.ndarray]:
    """The rows that a process was conditioned on, as matrices on the host."""
    rows = process._rows
    mask = np.asarray(rows.mask)
    return np.asarray(rows.x)[mask], np.asarray(rows.y)[mask]
