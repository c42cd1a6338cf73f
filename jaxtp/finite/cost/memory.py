"""The memory that a run needs, and refusing one that cannot fit."""

from typing import NamedTuple

from jaxtp._core.memory import require_memory
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp.finite.samplers.base import AnySampler
from jaxtp.finite.target import Target


class Memory(NamedTuple):
    """The bytes that a run works in at least, and the bytes of its results."""

    working: float
    results: float


def estimate_memory(method: type[AnySampler], target: Target, options: SamplerOptions) -> Memory:
    """What a run of this method needs."""
    problem = target.problem
    numbers = 8 + target.count_kept_weights()
    if problem.joint:
        numbers += len(problem.x_test) * problem.outputs
    results = 2 * options.num_samples * numbers * problem.x.itemsize
    return Memory(method.cost(target, options).bytes, results)


def require_room(method: type[AnySampler], target: Target, options: SamplerOptions) -> None:
    """Refuse a run that does not fit in memory."""
    problem = target.problem
    ways_out = []
    draws = f"{options.num_samples:,} draws"
    if problem.kept_widths:
        draws += " and their weights"
        ways_out.append("keep_weights=False")
    if problem.joint and len(problem.x_test) > max(len(problem.x), 200):
        ways_out.append("marginals_only=True")
    if method.name != "importance":
        ways_out.append("method='importance'")
    sampling = (
        f"Sampling at {problem.width_in_words} with {len(problem.x):,} training and "
        f"{len(problem.x_test):,} test rows"
    )
    memory = estimate_memory(method, target, options)
    remedy = "Use " + "".join(f"{way}, " for way in ways_out)
    require_memory(memory.results, draws, remedy + "fewer draws.", host=True)
    require_memory(memory.working, sampling, remedy + "fewer rows, or a smaller width.")
