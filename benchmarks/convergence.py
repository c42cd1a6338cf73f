"""The convergence suite: each distance against the width, with its slope and constant.

Each case is a sweep in a folder of its own, so the suite resumes. It ends with a table of rates
(rates.md), a plot (convergence.png), and a test of the paper's Remark 4.1.
"""

import argparse
import math
import warnings
from pathlib import Path

import jax
import numpy as np

import jaxtp
from benchmarks.common import RESULTS
from benchmarks.problems import OTHER_PRIORS
from jaxtp import MLP, Fixed, InverseGamma, Model, ScaleMixture, Sequential
from jaxtp.distance.gap import JOINT_DISTANCES
from jaxtp.distance.rates import Z_95
from jaxtp.layers import Conv, Dense, Flatten, Residual
from jaxtp.plot.canvas import grid, save_figure
from jaxtp.sweeps.paper import GAUSSIAN, STUDENT
from jaxtp.sweeps.plan.experiment import build_experiment
from jaxtp.sweeps.plan.settings import overridden, read_settings
from tests.references import problem

WIDTHS = [2**power for power in range(3, 12)]
QUICK = ("Student-t, Figure 2", "Gaussian, same network and noise ratio", "Prior, readout")


def other_networks(sine):
    from sklearn.datasets import load_digits

    block, readout = Residual("erf", Dense(2.0, 0.5)), Dense(1.0, 1.0)
    residual = Sequential(Dense(5.0, 5.0), block, block, "erf", readout)
    convolutional = Sequential(
        Conv(3, 2.0, 0.1), "relu", Conv(3, 2.0, 0.1, strides=2), "relu", Flatten(), readout
    )
    digits = load_digits()
    images, is_odd = digits.images[:16, ..., None] / 8 - 1, 2.0 * (digits.target[:8] % 2) - 1
    return {
        "Residual": (
            Model(residual, STUDENT.prior),
            sine,
            {"widths": WIDTHS[1:6], "num_samples": 40_000},
        ),
        "Convolutional": (
            Model(convolutional, STUDENT.prior),
            (images[:8], is_odd, images[8:]),
            {"widths": WIDTHS[1:6]},
        ),
    }


def cases(table, target):
    """Each case's model, data and options."""
    sine = x, y, x_test = jaxtp.datasets.sine()
    prior, unit_noise = (None, None, x_test), Model(STUDENT.net, InverseGamma(3.0, 2.0))
    large_b = math.ceil(jaxtp.theorem_conditions(unit_noise, x, y).min_b)
    # Fixed at the posterior mean of σ², so that the two limits have the same spread.
    variance = round(float(jaxtp.condition(STUDENT, x, y).sigma2.mean), 2)
    found = {
        "Prior, readout": (STUDENT, prior, {}),
        "Prior, hidden layer 2": (STUDENT, prior, {"layer": 2}),
        "Gaussian, Figure 3": (GAUSSIAN, sine, {}),
        "Gaussian, Neal's tanh layer": (problem("neal_tanh")[0], sine, {}),
        "Student-t, Figure 2": (STUDENT, sine, {}),
        "Student-t, Figure 2, by gibbs": (
            STUDENT,
            sine,
            {"method": "gibbs", "widths": WIDTHS[:5], "num_warmup": 150, "num_samples": 2400},
        ),
        f"Student-t, τ = 1, b = {large_b}": (
            Model(STUDENT.net, InverseGamma(3.0, large_b)),
            sine,
            {},
        ),
        "Gaussian, same network and noise ratio": (
            Model(STUDENT.net, Fixed(variance, variance / 10)),
            sine,
            {},
        ),
    }
    for activation in ("erf", "relu"):
        for depth in (1, 2, 4):
            found[f"{activation}, depth {depth}"] = (
                Model(MLP(depth, activation, 2.0, 0.5), STUDENT.prior),
                sine,
                {},
            )
    found |= {
        "Widths n, 8n": (STUDENT, sine, {"widths": [[n, 8 * n] for n in WIDTHS[:7]]}),
        "Widths 8n, n": (STUDENT, sine, {"widths": [[8 * n, n] for n in WIDTHS[:7]]}),
        "Two outputs": (STUDENT, (x, np.column_stack([y, np.cos(np.pi * x)]), x_test), {}),
    }
    for name, (family, values) in OTHER_PRIORS.items():
        other = ScaleMixture.named(family, noise_ratio=0.1, **values)
        found[name] = (Model(STUDENT.net, other), sine, {})
    found |= other_networks(sine)
    if table:
        flags = {"data": {"path": table, "target": target, "rows": 40}}
        split = build_experiment(overridden(read_settings(None), flags)).data["default"]
        found[f"40 rows of {Path(table).stem}"] = (
            STUDENT,
            (split.x, split.y, split.x_test),
            {"widths": [64, 256, 1024, 2048, 4096]},
        )
    return found


def rate_cell(rate):
    if rate.slope is None:
        return "none"
    slope = f"{rate.slope:.2f} ({rate.low:.2f} to {rate.high:.2f})".replace("-", "−")
    return f"{slope}; {rate.constant:.2g}; {rate.widths[0]}–{rate.widths[-1]}"


def unresolved(table, distances):
    found = {name: table.width[~table[f"{name}_resolved"]].tolist() for name in distances}
    return "; ".join(f"{name} {widths}" for name, widths in found.items() if widths)


def remark(studies):
    """The Student-t distance over the Gaussian one, at the three widest widths."""
    if not all(name in studies for name in QUICK[:2]):
        return
    student, gaussian = (studies[name].pooled().tail(3) for name in QUICK[:2])
    for name in ("joint_lower", "joint_upper", "marginal", "coupling"):
        ratio = np.mean(student[name].to_numpy() / gaussian[name].to_numpy())
        relative = np.concatenate([t[f"{name}_se"] / t[name] for t in (student, gaussian)])
        margin = Z_95 * ratio * np.linalg.norm(relative) / 3
        interval = f"{ratio - margin:.2f} to {ratio + margin:.2f}"
        yield f"Student-t over Gaussian, {name}: {ratio:.2f} ({interval})"


def share_legend(figure):
    """One legend for all the panels. It leaves out the slopes, which the table has."""
    handles = {}
    for ax in figure.axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            handles.setdefault(label.partition(":")[0], handle)
        if legend := ax.get_legend():
            legend.remove()
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=5, frameon=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", help="a real table, for the last case")
    parser.add_argument("--target", help="its column to predict")
    parser.add_argument("--quick", action="store_true", help="three cases, few widths and draws")
    parser.add_argument("--only", nargs="+", help="the names of the cases to run")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    out = arguments.out or RESULTS / ("convergence-quick" if arguments.quick else "convergence")
    warnings.simplefilter("ignore", jaxtp.SamplerWarning)  # The table shows what is not resolved.

    studies = {}
    for index, (name, (model, data, options)) in enumerate(
        cases(arguments.table, arguments.target).items()
    ):
        if name not in (arguments.only or (QUICK if arguments.quick else [name])):
            continue
        sizes = (
            {"widths": [32, 128, 512], "num_samples": 2000}
            if arguments.quick
            else {"widths": WIDTHS}
        )
        print(name, flush=True)
        studies[name] = jaxtp.sweep(
            jax.random.key(0), model, *data, out=out / f"case-{index}", **sizes | options
        )

    distances = *JOINT_DISTANCES, "marginal", "coupling"
    lines = [
        f"| Case | {' | '.join(f'`{d}`' for d in distances)} | Not resolved |",
        "|---" * (len(distances) + 2) + "|",
    ]
    figure, axes = grid(math.ceil(len(studies) / 3), 3, (4.2, 3.0))
    for ax, (name, study) in zip(axes.flat, studies.items(), strict=False):
        table = study.table
        if study.failures:
            raise SystemExit(f"{name}: a cell failed.")
        cells = [rate_cell(study.rates["default"][distance]) for distance in distances]
        lines.append(f"| {' | '.join([name, *cells, unresolved(table, distances)])} |")
        jaxtp.plot.convergence(study, ax=ax).set_title(name, fontsize=10)
    for ax in axes.flat[len(studies) :]:
        ax.set_visible(False)
    share_legend(figure)
    save_figure(figure, out / "convergence.png")
    text = "\n".join([*lines, "", *remark(studies), ""])
    (out / "rates.md").write_text(text, encoding="utf-8")
    print(f"\nslope (95% interval); constant; widths fitted\n\n{text}")


if __name__ == "__main__":
    main()
