"""The joint W₁: is it bracketed, how tightly, and are its errors honest? Name the parts to run.

linear   the bounds over the exact value, for linear networks
narrow   at widths 1 and 2, against exact transport between large clouds
ratio    upper over lower on `sine`, with and without `refine`
errors   reported errors against the spread over 50 seeds
"""

import argparse
import warnings

import jax
import numpy as np

import jaxtp
from benchmarks.common import header, row, timed
from jaxtp._numerics.estimate import mean_of_repeats, scaled
from jaxtp.distance.gap import JOINT_DISTANCES
from tests.linear import PRIORS, exact_joint, linear_problem
from tests.references import problem

MODEL, X, Y, X_TEST = SINE = problem("sine")
SEEDS = 50


def measure(seed, *arguments, **options):
    return jaxtp.distance_to_limit(jax.random.key(seed), *arguments, progress=False, **options)


def shown(gap, name, unit=1.0):
    """A distance in this unit, with ? if it is not resolved."""
    if (estimate := getattr(gap, name)) is None:
        return "absent"
    mark = "" if gap.is_resolved(name) else " ?"
    return f"{scaled(estimate, 1 / unit)}{mark}"


def wrong_side(gap, exact):
    """How far each bound is on the wrong side of the truth, in standard errors."""
    lower = [each for each in (gap.joint_lower, gap.sinkhorn_signed) if each is not None]
    upper = gap.joint_upper
    return [*((each.value - exact) / each.se for each in lower), (exact - upper.value) / upper.se]


def linear():
    header("Prior", "Dimensions", "Width", "Exact", *JOINT_DISTANCES, "Wrong side, se")
    seed = 0
    for prior in PRIORS:
        for dim in (2, 8, 32):
            for width in (4, 16, 256, 4096):
                seed += 1
                gap = measure(seed, *linear_problem(prior, dim), width=width)
                exact = exact_joint(prior, dim, width)
                ratios = (shown(gap, name, exact) for name in JOINT_DISTANCES)
                row(prior, dim, width, exact, *ratios, max(wrong_side(gap, exact)))


def narrow():
    header("Test points", "Width", "joint_lower", "joint_upper", "Exact transport", "Its floor")
    size, clouds = 2000, 4
    for x_test in (X_TEST[[1, 4]], X_TEST):
        joint = jaxtp.condition(MODEL, X, Y).joint(x_test)
        limit = np.reshape(
            joint.sample(jax.random.key(1), 2 * clouds * size), (2, clouds, size, -1)
        )
        for width in (1, 2):
            gap = measure(width, MODEL, X, Y, x_test, width=width)
            draws = jaxtp.sample_posterior(
                jax.random.key(0), MODEL, X, Y, x_test, width=width, num_samples=clouds * size
            )
            transports = [
                mean_of_repeats(
                    [
                        float(jaxtp.wasserstein(u, v, method="exact").value)
                        for u, v in zip(own, limit[0], strict=True)
                    ]
                )
                for own in (np.split(draws.f, clouds), limit[1])
            ]
            bounds = shown(gap, "joint_lower"), shown(gap, "joint_upper")
            row(len(x_test), width, *bounds, *transports)


def ratio():
    header("Width", "refine", "Lower × width", "Upper × width", "Upper over lower", "Seconds")
    for refine in (False, True):
        for width in (64, 256, 1024, 4096):
            gap, seconds = timed(measure, width, *SINE, width=width, refine=refine)
            bounds = (shown(gap, name, 1 / width) for name in ("joint_lower", "joint_upper"))
            row(width, refine, *bounds, gap.joint_upper.value / gap.joint_lower.value, seconds)


def errors():
    header("Problem", "Width", "Error over spread: lower", "upper", "signed", "Wrong side, se")
    cases = [
        ("sine", SINE, 16, None),
        ("sine", SINE, 256, None),
        ("linear, 2", linear_problem("student", 2), 16, exact_joint("student", 2, 16)),
        ("linear, 8", linear_problem("gaussian", 8), 256, exact_joint("gaussian", 8, 256)),
    ]
    for label, arguments, width, exact in cases:
        gaps = [measure(seed, *arguments, width=width) for seed in range(SEEDS)]
        ratios = []
        for name in JOINT_DISTANCES:
            present = [each for gap in gaps if (each := getattr(gap, name)) is not None]
            values, se = np.transpose(present)
            absent = f" ({SEEDS - len(present)} absent)" if len(present) < SEEDS else ""
            ratios.append(f"{np.sqrt(np.mean(se**2)) / values.std(ddof=1):.2f}{absent}")
        sides = ""
        if exact is not None:
            scores = np.concatenate([wrong_side(gap, exact) for gap in gaps])
            sides = f"at most {scores.max():.1f}; {np.sum(scores > 2)} of {scores.size} above 2"
        row(label, width, *ratios, sides)


PARTS = {part.__name__: part for part in (linear, narrow, ratio, errors)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    warnings.simplefilter("ignore", jaxtp.SamplerWarning)
    for part in parser.parse_args().parts:
        PARTS[part]()
