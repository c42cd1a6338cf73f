"""Exact draws, the 1/n term and the proportional limit against the width, on rows of concrete."""

import argparse
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jaxtp
from benchmarks import problems
from benchmarks.common import RESULTS, describe_machine, header, row
from jaxtp.plot.canvas import grid, save_figure

ROWS = 60
WIDTHS = [8, 16, 32, 64, 128, 256, 512, 1024]
MODEL = jaxtp.Model(jaxtp.MLP(2, "erf", 2.0, 2.0), problems.STUDENT)
GRID = np.linspace(-6, 6, 1201)[:, None]
COLOURS = {"the limit": "#777777", "1/n term": "#0b4f8a", "proportional limit": "#d55e00"}


class Measured(NamedTuple):
    """At one width: distances to the limit, and errors in the mean and the spread, by name."""

    distance: dict
    mean: dict
    std: dict


def distance(cdf, other):
    return float(np.abs(cdf - other).sum(axis=0).mean() * (GRID[1, 0] - GRID[0, 0]))


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def measure(data, limit, expansion, width):
    x, y, x_test = data
    runs = [
        jaxtp.sample_posterior(key, MODEL, *data, width=width, method="hmc", num_samples=3000)
        for key in jax.random.split(jax.random.key(width))
    ]
    print(*(run.diagnostics for run in runs), sep="\n")
    first, second = (run.predictive for run in runs)
    rival = jaxtp.proportional_limit(MODEL, x, y, width=width).predict(x_test)
    with warnings.catch_warnings(action="ignore", category=jaxtp.SamplerWarning):
        shifts = expansion.at(width)

    def errors(moment):
        one, other, of_limit = (getattr(law, moment) for law in (first, second, limit))
        exact = (one + other) / 2
        return {
            "the limit": rms(of_limit - exact),
            "1/n term": rms(of_limit + getattr(shifts, f"{moment}_shift") - exact),
            "proportional limit": rms(getattr(rival, moment) - exact),
            "noise of the draws": rms((one - other) / 2),
        }

    distances = {
        "exact draws": distance((first.cdf(GRID) + second.cdf(GRID)) / 2, limit.cdf(GRID)),
        "1/n term": shifts.marginal.value,
        "proportional limit": distance(rival.cdf(GRID), limit.cdf(GRID)),
    }
    return Measured(distances, errors("mean"), errors("std"))


def draw(measured, min_width, path):
    figure, axes = grid(1, 3, (4.0, 3.2))
    titles = "Marginal $W_1$ to the limit", "Error in the mean", "Error in the standard deviation"
    styles = {"exact draws": "ko", "noise of the draws": "k:"}
    for ax, title, by_width in zip(axes.flat, titles, zip(*measured, strict=True), strict=True):
        for name in by_width[0]:
            values = [each[name] for each in by_width]
            if name in styles:
                ax.plot(WIDTHS, values, styles[name], label=name, markersize=4, zorder=3)
            else:
                ax.plot(WIDTHS, values, color=COLOURS[name], label=name)
        ax.axvspan(WIDTHS[0] / 1.2, min_width, color="#f0f0f0")
        ax.text(0.03, 0.03, "below min_width", transform=ax.transAxes, fontsize=8, color="#555555")
        ax.set_xscale("log", base=2)
        ax.set(title=title, xlabel="width", yscale="log", xlim=(WIDTHS[0] / 1.2, WIDTHS[-1] * 1.2))
        ax.xaxis.set_major_formatter("{x:,.0f}")
        ax.legend(frameon=False, fontsize=8, loc="upper right")
    axes[0, 0].set_ylabel("standard deviations of the target")
    save_figure(figure, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--uci", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=RESULTS / "theories.png")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    describe_machine()
    x, y, x_test = data = problems.random_rows(arguments.uci, "concrete", ROWS)
    limit = jaxtp.condition(MODEL, x, y).predict(x_test)
    expansion = jaxtp.expand(jax.random.key(0), MODEL, *data, rtol=0.01)
    print(expansion)
    measured = [measure(data, limit, expansion, width) for width in WIDTHS]
    for part, by_width in zip(Measured._fields, zip(*measured, strict=True), strict=True):
        header(f"Width ({part})", *by_width[0])
        for width, values in zip(WIDTHS, by_width, strict=True):
            row(width, *values.values())
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    draw(measured, expansion.min_width, arguments.out)


if __name__ == "__main__":
    main()
