"""`jaxtp figures`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtp._core.options.sampling import SamplerOptions
from jaxtp.cli.flags import flag, parse_widths, shared_flag
from jaxtp.cli.outputs import FIGURE, Overwrite, check_replaceable

_SUFFIXES = ("png", "pdf")


def figures(
    out: Annotated[Path, typer.Option(help="The folder for the figures.")] = Path("figures"),
    method: Annotated[str, shared_flag(SamplerOptions, "method")] = SamplerOptions.method,
    widths: Annotated[str | None, flag("The widths to draw. Default: 1,2,4 ... 128.")] = None,
    seed: Annotated[int, typer.Option(help="The sampler's seed.", min=0, max=2**31 - 1)] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Draw the paper's Figures 2, 3 and 4.

    They are saved as PNG and PDF, and use the built-in sine problem.
    """
    chosen = [2**power for power in range(8)] if widths is None else parse_widths(widths)
    for number in (2, 3, 4):
        for suffix in _SUFFIXES:
            check_replaceable(out / f"figure{number}.{suffix}", FIGURE, overwrite)

    from jaxtp import datasets
    from jaxtp.model.expression import expression_of
    from jaxtp.plot.canvas import save_figure
    from jaxtp.sweeps.paper import GAUSSIAN, STUDENT, paper_figures

    x, y, _ = datasets.sine()
    for name, figure in paper_figures(x, y, chosen, method, seed):
        out.mkdir(parents=True, exist_ok=True)
        for suffix in _SUFFIXES:
            save_figure(figure, out / f"{name}.{suffix}")
            print(out / f"{name}.{suffix}")
    print(f"Model of figure2: {expression_of(STUDENT)}")
    print(f"Model of figure3: {expression_of(GAUSSIAN)}")
    print("The paper does not give its training set, so these use jaxtp's sine problem.")
