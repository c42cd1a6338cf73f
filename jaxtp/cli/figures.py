"""`jaxtp figures`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtp.cli.options import Method, option, parse_widths


def figures(
    out: Annotated[Path, typer.Option(help="The folder for the figures.")] = Path("figures"),
    method: Method = None,
    widths: Annotated[str | None, option("Default: 1,2,4 ... 128.")] = None,
    seed: Annotated[int, typer.Option(help="The sampler's seed.", min=0, max=2**31 - 1)] = 0,
) -> None:
    """Draw the paper's Figures 2, 3 and 4, as PNG and PDF, on the built-in sine problem."""
    chosen = parse_widths(widths) or [2**power for power in range(8)]

    from jaxtp import datasets
    from jaxtp.plot.canvas import save_figure
    from jaxtp.sweeps.paper import paper_figures

    x, y, _ = datasets.sine()
    for name, figure in paper_figures(x, y, chosen, method or "auto", seed):
        out.mkdir(parents=True, exist_ok=True)
        for suffix in ("png", "pdf"):
            save_figure(figure, out / f"{name}.{suffix}")
            print(out / f"{name}.{suffix}")
    print("The paper does not give its training set, so these use jaxtp's sine problem.")
