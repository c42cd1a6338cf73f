"""The stated limits on a job's size. Checking them needs no JAX, so a refusal is quick."""

import math
from pathlib import Path

from jaxtp._core.errors import JaxtpError, TooLargeError, check_limit

MAX_DEPTH = 10_000
MAX_SEEDS = 10_000
MAX_CELLS = 100_000
MAX_CHAINS = 16_384
MAX_CLASSES = 1000
MAX_DRAWS = 100_000_000
MAX_SEED = 2**128
MAX_SLURM_COUNT = 2**31 - 1
MAX_MAGNITUDE = 1e100  # A product of three such numbers is still finite.
MAX_WORKERS = 1024
MAX_SETTINGS_BYTES = 1_000_000
MAX_TABLE_ROWS = 500_000
MAX_TABLE_COLUMNS = 20_000
MAX_TABLE_BYTES = 1_000_000_000


def check_cells(settings: int, widths: int, seeds: int) -> None:
    """Refuse a sweep that has too many of these."""
    check_limit(seeds, MAX_SEEDS, "The number of seeds", "Raise num_samples instead.")
    check_limit(
        math.prod([settings, widths, seeds]),
        MAX_CELLS,
        f"The number of cells ({settings:,} settings × {widths:,} widths × {seeds:,} seeds)",
        "Split the sweep into several.",
    )


def check_magnitude(value: float, name: str) -> None:
    """Refuse a number so large or so small that it would overflow, far from its cause."""
    if value and math.isfinite(value) and not 1 / MAX_MAGNITUDE <= abs(value) <= MAX_MAGNITUDE:
        raise JaxtpError(
            f"{name} is {value:.3g}, but its size must be between {1 / MAX_MAGNITUDE:g} and "
            f"{MAX_MAGNITUDE:g}."
        )


def check_table(path: Path, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Refuse a table as soon as what has been read of it is past a limit."""
    if rows > MAX_TABLE_ROWS:
        limit = f"{MAX_TABLE_ROWS:,} rows"
    elif columns > MAX_TABLE_COLUMNS:
        limit = f"{MAX_TABLE_COLUMNS:,} columns"
    elif size > MAX_TABLE_BYTES:
        limit = f"{MAX_TABLE_BYTES:,} bytes of text"
    else:
        return
    raise TooLargeError(f"{path} is past the limit of {limit}. Use a part of it at a time.")
