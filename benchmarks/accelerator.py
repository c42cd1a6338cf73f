"""All three samplers on a GPU: checked against the references, and timed against the CPU."""

import argparse
import warnings

import jax

import jaxtp
from benchmarks.common import header, row, timed
from jaxtp._runtime.devices import describe_devices, use_platform
from tests.references import POSTERIORS, entries, problem, worst_score

CPU_WIDEST = 65_536


def check(dtype, quick):
    header("Problem", "Width", "Method", "Worst miss, in standard errors")
    scores = []
    for method, least in [("importance", 1), ("hmc", 8), ("gibbs", 8)]:
        for name, entry in entries("finite", least)[: 1 if quick else None]:
            options = {"width": entry["width"], "method": method, "dtype": dtype}
            scores.append(
                worst_score(
                    jaxtp.sample_posterior(jax.random.key(0), *problem(name), **options), entry
                )
            )
            row(name, entry["width"], method, scores[-1])
    entry = POSTERIORS["sine"]["wide"][1]
    value, se = jaxtp.distance_to_limit(
        jax.random.key(0), *problem("sine"), width=entry["width"], dtype=dtype
    ).marginal
    scores.append(abs(value - entry["marginal_w1"]) / (se**2 + entry["marginal_w1_se"] ** 2) ** 0.5)
    row("sine", entry["width"], "marginal distance", scores[-1])
    return max(scores) < 4


def draws_per_second(platform, name, width, method, chains, draws, dtype):
    def call(**sizes):
        options = {
            "width": width,
            "method": method,
            "num_chains": chains,
            "num_warmup": 50,
            "dtype": dtype,
        }
        return jaxtp.sample_posterior(jax.random.key(0), *problem(name), **options, **sizes)

    with use_platform(platform), warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxtp.SamplerWarning)  # Accuracy was checked above.
        call(num_samples=4 * chains)
        return draws / timed(call, num_samples=draws)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--dtype")
    parser.add_argument("--quick", action="store_true", help="one small case for each sampler")
    arguments = parser.parse_args()
    with use_platform(arguments.device):
        print(describe_devices())
        right = check(arguments.dtype, arguments.quick)
    cases = [
        ("sine", 1024, "importance", 4),
        ("surface", 256, "hmc", 64),
        ("sine", 32, "gibbs", 64),
    ]
    cases += [("sine", width, "importance", 4) for width in (65_536, 1_048_576)]
    header("Problem", "Width", "Method", f"{arguments.device} draws/s", "CPU draws/s", "Ratio")
    for name, width, method, chains in cases[: 1 if arguments.quick else None]:
        fast = draws_per_second(
            arguments.device, name, width, method, chains, 4096, arguments.dtype
        )
        # The CPU's time is linear in the width, so the widest case is scaled from a narrower one.
        measured = min(width, CPU_WIDEST)
        slow = (
            draws_per_second("cpu", name, measured, method, 4, 512, arguments.dtype)
            * measured
            / width
        )
        row(name, width, method, fast, f"{slow:.3g}{' (scaled)' * (measured < width)}", fast / slow)
    if not right:
        raise SystemExit("A sampler missed its reference by more than 4 standard errors.")


if __name__ == "__main__":
    try:
        main()
    except jaxtp.JaxtpError as error:
        raise SystemExit(f"Error: {error}") from None
