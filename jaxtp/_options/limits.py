"""The stated limits on a job's size. Checking them needs no JAX, so a refusal is quick."""

import math

from jaxtp._runtime.errors import check_limit

MAX_DEPTH = 10_000
MAX_SEEDS = 10_000
MAX_CELLS = 100_000
MAX_CHAINS = 16_384
MAX_DRAWS = 100_000_000
MAX_WORKERS = 1024
MAX_SETTINGS_BYTES = 1_000_000


def check_cells(settings: int, widths: int, seeds: int) -> None:
    """Refuse a sweep that has too many of these."""
    check_limit(seeds, MAX_SEEDS, "The number of seeds", "Raise num_samples instead.")
    check_limit(
        math.prod([settings, widths, seeds]),
        MAX_CELLS,
        f"The number of cells ({settings:,} settings × {widths:,} widths × {seeds:,} seeds)",
        "Split the sweep into several.",
    )
