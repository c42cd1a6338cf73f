"""The options that may be raised in a folder that has results, and which cells then gain."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxtp._core.options.sampling import WARMUP, DistanceOptions


class Effort(NamedTuple):
    """How hard a cell is worked on. None of these changes what it measures."""

    num_samples: int
    budget: float
    rtol: float | None
    num_warmup: int | None
    refine: bool

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Effort":
        """From a sampler's options, of which any that are missing have their defaults."""
        return cls(*(options.get(name, getattr(DistanceOptions, name)) for name in cls._fields))

    @property
    def warmup(self) -> int:
        """`num_warmup` as a number."""
        return WARMUP if self.num_warmup is None else self.num_warmup

    def raised_to(self, other: "Effort") -> "Effort":
        """The greater of the two in each respect."""
        rtols = [each.rtol for each in (self, other) if each.rtol is not None]
        return Effort(
            num_samples=max(self.num_samples, other.num_samples),
            budget=max(self.budget, other.budget),
            rtol=min(rtols, default=None),
            num_warmup=self.num_warmup if self.warmup > other.warmup else other.num_warmup,
            refine=self.refine or other.refine,
        )


def _advises(figures: Mapping[str, Any], option: str) -> bool:
    """Whether raising this option may mend a cell's draws, or its evidence."""
    of_evidence = figures["unresolved"].get("log_evidence", ())
    return any(option in reason.remedies for reason in (*figures["reasons"], *of_evidence))


def ran_out(figures: Mapping[str, Any]) -> bool:
    """Whether a cell's draws are incomplete for want of budget."""
    return any("budget" in reason.remedies for reason in figures["reasons"])


def _is_sound(figures: Mapping[str, Any]) -> bool:
    """Whether every figure that it has is resolved, but for Sinkhorn's, which has a floor."""
    doubted = figures["unresolved"].keys() - {"sinkhorn", "sinkhorn_floor"}
    return not figures["reasons"] and all(figures.get(name) is None for name in doubted)


def _gains_from_draws(figures: Mapping[str, Any], had: Effort, wanted: Effort) -> bool:
    if figures["num_samples"] < had.num_samples:  # The same budget would stop it there again.
        return False
    if wanted.rtol is None:
        return bool(wanted.num_samples > figures["num_samples"])
    judged = [name for name in ("marginal", "total_variation") if figures.get(name) is not None]
    if any(figures[f"{name}_se"] > wanted.rtol * figures[name] for name in judged):
        return wanted.rtol != had.rtol or wanted.num_samples > had.num_samples
    # With rtol, num_samples is only where the drawing starts.
    return wanted.num_samples > figures["num_samples"] and not _is_sound(figures)


def gains(figures: Mapping[str, Any], had: Effort, wanted: Effort) -> bool:
    """Whether a cell that was made with `had` falls short of `wanted`, and could do better."""
    return (
        (wanted.budget > had.budget and _advises(figures, "budget"))
        or (wanted.warmup > had.warmup and _advises(figures, "num_warmup"))
        or (wanted.refine != had.refine and figures["coupling"] is not None)
        or _gains_from_draws(figures, had, wanted)
    )
