"""The host loop that runs any sampler, with progress and checkpoints."""

from typing import Any, Protocol

import jax
import numpy as np

from jaxtp._runtime.progress import Report, silent
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.gram_space import relative_jitter
from jaxtp.finite.importance import not_finite
from jaxtp.finite.problem import Problem
from jaxtp.finite.sampler import Sampler
from jaxtp.finite.store import Store
from jaxtp.kernels.kernel import kernel_diag

_MAX_ROUNDING = 5e-3


class Checkpoint(Protocol):
    """Somewhere to keep a run's arrays."""

    def load(self) -> dict[str, np.ndarray] | None:
        """What was last saved, if anything."""

    def due(self) -> bool:
        """Whether it is time to save."""

    def save(self, arrays: dict[str, np.ndarray]) -> None:
        """Replace what was saved."""


def rounding_error(problem: Problem) -> float:
    """Roughly the relative change that the jitter makes to the posterior."""
    error = relative_jitter(problem.x.dtype) * problem.model.net.depth
    if not len(problem.x):
        return error
    largest = np.asarray(kernel_diag(problem.model.net, problem.x)).max()
    return error * max(float(largest / problem.model.prior.noise_ratio), 1.0)


class Run:
    """A sampler on its way to `target` records. Raise `target` and `draw` again for more."""

    def __init__(
        self,
        sampler: Sampler,
        target: int,
        report: Report = silent,
        checkpoint: Checkpoint | None = None,
        state: Any = None,
    ) -> None:
        self.sampler, self.target, self.store = sampler, target, Store()
        self.state = sampler.init() if state is None else state
        self._report, self._checkpoint = report, checkpoint
        if checkpoint is not None and (saved := checkpoint.load()):
            self._restore(saved)

    def draw(self) -> None:
        """Advance until the target is met or the sampler's budget is spent."""
        while (done := self.sampler.progress(self.state, self.target)) < 1:
            self._report(done, self.sampler.name)
            self.state, record = self.sampler.advance(self.state, self.target)
            if record is not None:
                if not all(np.isfinite(column).all() for column in record.values()):
                    raise not_finite(self.sampler.problem)
                self.store.append(record)
            if self._checkpoint is not None and self._checkpoint.due():
                self._checkpoint.save(self._snapshot())

    @property
    def order(self) -> np.ndarray:
        """The order that puts the records of each chain together."""
        return self.sampler.order(self.store.count)

    def column(self, name: str) -> np.ndarray:
        """One entry of every record, with chains end to end."""
        return self.store.column(name)[self.order]

    def diagnostics(self) -> Diagnostics:
        """The sampler's own checks, and one of the precision."""
        result = self.sampler.finish(self.state, self.store, self.target)
        problem = self.sampler.problem
        if rounding_error(problem) <= _MAX_ROUNDING:
            return result
        wider = ', or use dtype="float64"' if problem.x.dtype != np.float64 else ""
        return result.noting(
            f"The noise is too small beside the kernel for {problem.x.dtype}, so rounding biases "
            f"the draws. Raise the noise or standardise x{wider}."
        )

    def continued_at(self, x_test: np.ndarray, count: int) -> "Run":
        """`count` further draws, equally weighted, at other test points."""
        run = Run(self.sampler.at(x_test), self.state.drawn + count, state=self.state)
        run.draw()
        return run

    def _snapshot(self) -> dict[str, np.ndarray]:
        leaves = jax.tree.leaves((self.target, self.state))
        arrays = {f"state.{index}": np.asarray(leaf) for index, leaf in enumerate(leaves)}
        arrays["method"] = np.array(self.sampler.name)
        return arrays | {f"record.{name}": self.store.column(name) for name in self.store.names}

    def _restore(self, arrays: dict[str, np.ndarray]) -> None:
        fresh, structure = jax.tree.flatten((self.target, self.state))
        saved = [value for name, value in arrays.items() if name.startswith("state.")]
        if arrays["method"] != self.sampler.name or len(saved) != len(fresh):
            return  # Another version wrote it, so start again.
        self.target, self.state = jax.tree.unflatten(
            structure,
            [
                value.item() if isinstance(like, int | float) else value
                for value, like in zip(saved, fresh, strict=True)
            ],
        )
        prefix = "record."
        record = {n.removeprefix(prefix): v for n, v in arrays.items() if n.startswith(prefix)}
        if record:
            self.store.append(record)
