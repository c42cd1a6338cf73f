"""Score approximate posteriors against the exact one, at each width.

To add a method, write a function of a key and a `Task` that gives draws of f at `task.x_test`, and
name it as `module:function`. The exact draws and the scores are kept in the folder, so only new
work is done.
"""

import argparse
import pkgutil
import warnings
import zlib
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxtp
from benchmarks.approximate.methods import METHODS, Answer, exact
from benchmarks.approximate.tasks import PROBLEMS
from benchmarks.common import RESULTS, describe_machine, header, row, timed


def key_of(*names):
    return jax.random.key(zlib.crc32(repr(names).encode()) // 2)


def kept(path, compute):
    """The result in this file, which is made if it is missing."""
    if not path.exists():
        jaxtp.save(path, compute())
    return jaxtp.load(path)


def score(name, problem, task, folder):
    """The gap from a method to the exact posterior. One of a user's own is run afresh each time."""
    stem = f"{problem}-{task.width}"
    reference = kept(folder / f"{stem}.npz", lambda: exact(key_of(stem), task))

    def compute():
        method = METHODS.get(name) or pkgutil.resolve_name(name)
        answer, seconds = timed(method, key_of(stem, name), task)
        posterior, chosen, chains = answer if isinstance(answer, Answer) else Answer(answer)
        print(f"{stem}, {name}: {seconds:.0f} s. {chosen}", flush=True)
        return jaxtp.compare(key_of("compare"), posterior, reference, num_chains=chains)

    return kept(folder / f"{stem}-{name}.npz", compute) if name in METHODS else compute()


def entry(gap, figure):
    """A question mark is for draws that fail their checks, and brackets for mere noise."""
    text = f"{vars(gap)[figure]}"
    if not gap.diagnostics.ok:
        return f"{text} ?"
    return text if gap.is_resolved(figure) else f"({text})"


def print_tables(problem, widths, gaps):
    for figure in ("marginal", "total_variation"):
        if all(vars(gap)[figure] is not None for own in gaps.values() for gap in own):
            header(f"{problem}, `{figure}`", *widths)
            for name, own in gaps.items():
                row(name, *(entry(gap, figure) for gap in own))
    header(f"{problem}, errors of the mean and the spread", *widths)
    for name, own in gaps.items():
        row(name, *(f"{gap.mean_error.value:.3f}, {gap.std_shift.mean():+.3f}" for gap in own))


def draw(ax, problem, widths, gaps):
    for name, own in gaps.items():
        values, errors = np.transpose([gap.marginal for gap in own])
        (line,) = ax.plot(widths, values, label=name)
        for width, value, error, gap in zip(widths, values, errors, own, strict=True):
            face = line.get_color() if gap.resolved else "white"
            ax.errorbar(width, value, error, fmt="o", color=line.get_color(), mfc=face, ms=4)
    ax.set(xscale="log", yscale="log", xlabel="width", title=problem)
    ax.set_xticks(widths, list(map(str, widths)))
    ax.set_xticks([], minor=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(METHODS), help=", ".join(METHODS))
    parser.add_argument("--uci", type=Path, help="The folder of concrete.csv, for regression.")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 64, 256, 1024])
    parser.add_argument("--out", type=Path, default=RESULTS / "approximate")
    arguments = parser.parse_args()
    if "regression" in arguments.problems and arguments.uci is None:
        parser.error("regression needs --uci.")
    if unknown := [name for name in arguments.methods if name not in METHODS and ":" not in name]:
        parser.error(f"{unknown[0]} is none of {', '.join(METHODS)}, nor module:function.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", jaxtp.SamplerWarning)  # The tables say what passed.
    describe_machine()

    count = len(arguments.problems)
    figure, (axes,) = plt.subplots(
        1, count, figsize=(1.5 + 4 * count, 3.4), squeeze=False, layout="constrained"
    )
    for ax, problem in zip(axes, arguments.problems, strict=True):
        gaps = {name: [] for name in arguments.methods}
        for width in arguments.widths:
            task = PROBLEMS[problem](arguments.uci, width)
            for name, own in gaps.items():
                own.append(score(name, problem, task, arguments.out))
            jax.clear_caches()
        print_tables(problem, arguments.widths, gaps)
        draw(ax, problem, arguments.widths, gaps)
    axes[0].set_ylabel("marginal $W_1$ to the exact posterior")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(arguments.out / "approximate.png", dpi=120)


if __name__ == "__main__":
    main()
