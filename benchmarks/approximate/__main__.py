"""Score approximate posteriors against the exact one, at each width.

To add a method, write `function(key, task)` and name it as `module:function`. The task has `model`,
`width`, `x`, `y` and `x_test`, and more in tasks.py. Return draws of f at `x_test`, or for chains
`Answer(draws, num_chains=...)` from methods.py.

The exact draws and the built-in methods' scores are kept in the folder, so delete their files after
you change a task or one of those methods.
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


def score(name, method, problem, task, folder):
    """The gap from a method to the exact posterior. One of a user's own is run afresh each time."""
    stem = f"{problem}-{task.width}"
    reference = kept(folder / f"{stem}.npz", lambda: exact(key_of(stem), task))

    def compute():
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
    header(f"{problem}, `mean_error` and the mean `std_shift`", *widths)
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
    try:
        methods = {
            name: METHODS.get(name) or pkgutil.resolve_name(name) for name in arguments.methods
        }
    except (ImportError, AttributeError, ValueError) as error:
        parser.error(f"A method must be one of {', '.join(METHODS)}, or module:function. {error}")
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
                own.append(score(name, methods[name], problem, task, arguments.out))
            jax.clear_caches()
        print_tables(problem, arguments.widths, gaps)
        draw(ax, problem, arguments.widths, gaps)
    axes[0].set_ylabel("marginal $W_1$ to the exact posterior")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(arguments.out / "approximate.png", dpi=120)


if __name__ == "__main__":
    main()
