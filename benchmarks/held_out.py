"""The held-out loss against the width, on 1,000 rows of MNIST: exact draws beside the theories.

The loss is the posterior mean of the squared error of f, on 500 other rows. The network is that of
Pacelli et al.: one erf layer with no biases, and a fixed variance.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np

import jaxtp
from benchmarks import problems
from benchmarks.common import RESULTS, describe_machine, header, row, timed
from jaxtp._numerics.estimate import Estimate, mean_of_repeats
from jaxtp._numerics.mixing import mixing
from jaxtp.expansion.results import terms_of
from jaxtp.plot.canvas import grid, save_figure

NOISE = 0.5  # With much less, a few neurons grow large, and the chains disagree on how many.
NET = jaxtp.MLP(1, "erf", 1.0, 0.0, readout_weight_var=1.0, readout_bias_var=0.0)
MODEL = jaxtp.Model(NET, jaxtp.Fixed(1.0, NOISE))
DRAWS = {16: 600, 32: 600, 64: 600, 128: 600, 256: 800, 512: 300, 1024: 300}
WIDTHS = list(DRAWS)
LANGEVIN_WIDTHS = [32, 256]
BATCHES = 10
# The colour, the filling, and a shift to the side.
MARKS = {
    "exact draws": ("black", "black", 1),
    "draws that failed their checks": ("black", "white", 1),
    "deepbays, unchecked": ("#009e73", "white", 1.1),
}


def loss_of(law, y_test):
    return float(np.mean((law.mean - y_test) ** 2 + law.std**2))


def sampled(x, y, x_test, y_test, width):
    """The loss, and the diagnostics."""
    options = {
        "width": width,
        "num_samples": DRAWS[width],
        "num_warmup": 40,
        "progress": False,
    }
    draws = jaxtp.sample_posterior(
        jax.random.key(width), MODEL, x, y, x_test, method="hmc", **options
    )
    losses = np.mean((draws.f - y_test) ** 2, axis=1)
    effective = mixing(losses.reshape(draws.num_chains, -1, 1)).ess
    return Estimate(losses.mean(), losses.std() / np.sqrt(effective)), draws.diagnostics


def first_order(x, y, x_test, y_test, limit):
    """The coefficient of 1/n in the loss, and `min_width`."""
    options = {"keep_kernels": False, "rtol": 0.1, "progress": False}
    expansion = jaxtp.expand(jax.random.key(0), MODEL, x, y, x_test, **options)
    shifts = terms_of(expansion).summed(np.ones(NET.depth))
    # The variance of f shifts by twice its spread times that spread's shift.
    by_point = (limit.mean - y_test) * shifts.mean[..., 0] + limit.std * shifts.std[..., 0]
    return mean_of_repeats(2 * by_point.mean(axis=1)), expansion.min_width


def langevin(python, rows, width, seconds):
    """deepbays' loss over the second half of its run, and its steps."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *rows)
        command = [python, "-m", "benchmarks.langevin", file.name, width, NOISE, seconds]
        ran = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True)
    losses = np.array(json.loads(ran.stdout.splitlines()[-1]))
    batches = np.array_split(losses[len(losses) // 2 :], BATCHES)
    return mean_of_repeats([each.mean() for each in batches]), 100 * len(losses)


def draw(found, path):
    figure, ((ax,),) = grid(1, 1, (6.4, 3.8))
    limit, (slope, slope_se) = found["limit"], found["term"]
    smooth = np.geomspace(WIDTHS[0], 8 * WIDTHS[-1], 200)
    ax.axhline(limit, color="#777777", label="the limit")
    ax.plot(smooth, limit + slope / smooth, color="#0b4f8a", label="1/n term")
    band = (limit + (slope + sign * 2 * slope_se) / smooth for sign in (-1, 1))
    ax.fill_between(smooth, *band, color="#0b4f8a", alpha=0.2, linewidth=0)
    ax.plot(*np.transpose(found["proportional"]), color="#d55e00", label="proportional limit")
    ax.axvline(found["min_width"], ymin=0.5, color="#0b4f8a", linestyle=":", label="min_width")
    for name, (colour, fill, offset) in MARKS.items():
        if found[name]:
            widths, values, errors = np.transpose(found[name])
            style = {"fmt": "o", "color": colour, "markerfacecolor": fill, "markersize": 4}
            ax.errorbar(offset * widths, values, 2 * errors, label=name, **style)
    shown = [limit, *(each[1] for name in ("proportional", *MARKS) for each in found[name])]
    margin = 0.12 * np.ptp(shown)
    ax.set_xscale("log", base=2)
    ax.set(xlabel="width", ylabel="held-out loss", ylim=(min(shown) - margin, max(shown) + margin))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.legend(frameon=False, fontsize=8)
    save_figure(figure, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has deepbays")
    parser.add_argument("--seconds", type=float, default=60, help="deepbays' at each width")
    parser.add_argument("--out", type=Path, default=RESULTS / "held-out.png")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    describe_machine()
    x, labels, x_test, test_labels = problems.odd_rows(1000, 500)
    rows = x, y, _, y_test = x, 2.0 * labels - 1, x_test, 2.0 * test_labels - 1
    limit = jaxtp.condition(MODEL, x, y).predict(x_test)
    (term, min_width), seconds = timed(first_order, *rows, limit)
    found = {"limit": loss_of(limit, y_test), "term": term, "min_width": min_width}
    found |= {name: [] for name in MARKS}
    print(f"Loss: {found['limit']:.4f} + ({term}) / n from width {min_width}, in {seconds:.0f} s")
    found["proportional"] = [
        (width, loss_of(jaxtp.proportional_limit(MODEL, x, y, width=width).predict(x_test), y_test))
        for width in [*WIDTHS, 2048, 4096, 8192]
    ]
    header("Width", "Exact draws", "Passes", "Seconds", "Proportional limit", "1/n term")
    for width, rival in found["proportional"][: len(WIDTHS)]:
        (loss, diagnostics), seconds = timed(sampled, *rows, width)
        kind = "exact draws" if diagnostics.ok else "draws that failed their checks"
        found[kind].append((width, *loss))
        row(width, loss, diagnostics.ok, seconds, rival, found["limit"] + term.value / width)
    if arguments.peer:
        header("Width", "deepbays", "Steps")
        for width in LANGEVIN_WIDTHS:
            loss, steps = langevin(arguments.peer, rows, width, arguments.seconds)
            found["deepbays, unchecked"].append((width, *loss))
            row(width, loss, steps)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    arguments.out.with_suffix(".json").write_text(json.dumps(found))
    draw(found, arguments.out)


if __name__ == "__main__":
    main()
