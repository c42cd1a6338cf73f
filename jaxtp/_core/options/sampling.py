"""The options of `sample_posterior`, `distance_to_limit` and `sweep`: the table `[sampler]`."""

import dataclasses

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.limits import MAX_CHAINS, MAX_DRAWS
from jaxtp._core.options.option import Options, option

MIN_SAMPLES = 16  # The fewest draws that an error can be estimated from.
WARMUP = 100
USUAL_CHAINS = 4
AUTO = "auto"


@dataclasses.dataclass(frozen=True)
class SamplerOptions(Options):
    """How to sample, and what."""

    method: str = option(
        AUTO, "The sampler: importance, hmc or gibbs. auto chooses one by a pilot run."
    )
    num_samples: int = option(
        4000, "The number of draws, over all chains.", least=1, most=MAX_DRAWS
    )
    num_chains: int | str = option(
        USUAL_CHAINS,
        f"The number of chains of hmc and gibbs. auto means {USUAL_CHAINS} on a CPU, and on an "
        "accelerator enough to fill it.",
        least=1,
        most=MAX_CHAINS,
        word=AUTO,
    )
    num_warmup: int | None = option(
        None,
        f"The tuning iterations of a chain. For hmc and gibbs the default is {WARMUP}.",
        least=0,
        most=MAX_DRAWS,
    )
    budget: float = option(
        1.0,
        "The most work that auto and importance may do at one width. 1 is roughly a quarter of "
        "an hour of one CPU core, and buys more on an accelerator. Annealing for the evidence "
        "may do as much again.",
        positive=True,
    )
    marginals_only: bool = option(
        False,
        "Treat each test point alone, so that there may be thousands. There are then no draws "
        "of f and no joint distances.",
        python_only=True,
    )
    out_size: int | None = option(
        None,
        "The number of outputs of the prior, if it is to have an outputs axis.",
        least=1,
        python_only=True,
    )
    layer: int | None = option(
        None,
        "For the prior: take a neuron's pre-activations in this hidden layer, from 2, as f.",
        least=1,
        python_only=True,
    )

    @property
    def chain_count(self) -> int:
        """`num_chains` as a number. `auto` counts as on a CPU until a sampler replaces it."""
        return self.num_chains if isinstance(self.num_chains, int) else USUAL_CHAINS


@dataclasses.dataclass(frozen=True)
class DistanceOptions(SamplerOptions):
    """How to sample, and how to measure."""

    rtol: float | None = option(
        None,
        "Keep drawing until the marginal distance has this relative standard error.",
        positive=True,
    )
    num_transport_samples: int = option(
        256, "The number of points on each side of a Sinkhorn distance.", least=1, most=MAX_DRAWS
    )
    refine: bool = option(
        False,
        "Narrow the gap between the two joint bounds. It adds some seconds at each width.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_samples < MIN_SAMPLES:
            raise JaxtpError(
                f"num_samples must be a whole number of at least {MIN_SAMPLES}, got "
                f"{self.num_samples}: fewer draws give no error bar."
            )
