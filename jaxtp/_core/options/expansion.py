"""The options of `expand`."""

import dataclasses

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.option import Options, option

MOST_TEST_POINTS = 1024
KERNEL_ROWS = 2048
MOST_DEPTH = 1000  # Each layer's term is carried through all the later ones.


@dataclasses.dataclass(frozen=True)
class ExpansionOptions(Options):
    """How precisely to compute the 1/n term, and of what."""

    rtol: float = option(
        0.05, "Draw neurons until marginal has this relative standard error.", positive=True
    )
    budget: float = option(
        1.0,
        "The most work to spend on reaching rtol. 1 is roughly a quarter of an hour of one CPU "
        "core.",
        positive=True,
    )
    keep_kernels: bool | None = option(
        None,
        "Compute kernel_shift, which takes depth × (depth + 1) matrices of rows × rows, and on "
        f"many rows several times as long. By default it is kept on up to {KERNEL_ROWS:,} rows.",
        python_only=True,
    )
    out_size: int | None = option(
        None,
        "The number of outputs of the prior, if it is to have an outputs axis.",
        least=1,
        python_only=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rtol >= 1:
            raise JaxtpError(f"rtol must be below 1, got {self.rtol:g}. For 5%, give 0.05.")
