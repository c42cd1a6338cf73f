"""The options that may be raised in a folder that has results, and which cells then gain."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxtp._options.sampling import DistanceOptions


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

    def raised_to(self, other: "Effort") -> "Effort":
        """The greater of the two in each respect."""
        rtols = [each.rtol for each in (self, other) if each.rtol is not None]
        warmups = [each.num_warmup for each in (self, other) if each.num_warmup is not None]
        return Effort(
            num_samples=max(self.num_samples, other.num_samples),
            budget=max(self.budget, other.budget),
            rtol=min(rtols, default=None),
            num_warmup=max(warmups, default=None),
            refine=self.refine or other.refine,
        )


def gains(figures: Mapping[str, Any], had: Effort, wanted: Effort) -> bool:
    """Whether a cell that was made with `had` falls short of `wanted`, and could do better."""
    against = figures.get("unresolved", {})
    advice = " ".join([*figures["reasons"], *against.get("log_evidence", ())])
    if wanted.budget > had.budget and "budget" in advice:
        return True
    if wanted.num_warmup != had.num_warmup and "num_warmup" in advice:
        return True
    if wanted.refine != had.refine and figures["coupling"] is not None:
        return True
    if figures["num_samples"] < had.num_samples:  # The same budget would stop it there again.
        return False
    is_precise = wanted.rtol is None or figures["marginal_se"] <= wanted.rtol * figures["marginal"]
    if not is_precise:
        return wanted.rtol != had.rtol or wanted.num_samples > had.num_samples
    # With rtol, num_samples is only where the drawing starts.
    doubted = against.keys() - {"sinkhorn", "sinkhorn_floor"}
    is_sound = not advice and all(figures.get(name) is None for name in doubted)
    if wanted.rtol is not None and is_sound:
        return False
    return bool(wanted.num_samples > figures["num_samples"])
