"""The jobs of `benchmarks.accelerator`. Each is told whether it runs on the CPU, as the peer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from numpyro.distributions import LogNormal

import jaxtp
from benchmarks.architectures import network
from benchmarks.problems import STUDENT
from tests.hyperpriors import problems as with_priors
from tests.likelihoods import problems as with_likelihoods
from tests.references import EXPANSIONS, entries, problem, worst_score

SINE = problem("sine")


class Done(NamedTuple):
    """What a rate counts, whether the result is sound, and its miss of a reference in errors."""

    amount: float = 1.0
    sound: bool = True
    miss: float | None = None


class Job(NamedTuple):
    """`quick` says where `--quick` runs it: on `both`, on the `device` alone, or `nowhere`."""

    name: str
    run: Callable[[dict, bool], Done]
    quick: str = "both"
    has_peer: bool = True


def many_rows(rows):
    """A smooth function of 8 features, with noise."""
    random = np.random.default_rng(0)
    x = random.normal(size=(rows + 8, 8))
    y = np.sin(x[:, 0]) + 0.5 * x[:, 1] * x[:, 2] + 0.3 * random.normal(size=len(x))
    return jaxtp.Model(jaxtp.MLP(2, "erf", 2.0, 2.0), STUDENT), x[8:], y[8:], x[:8]


def miss_of(estimate, value, se):
    return abs(estimate.value - value) / math.hypot(estimate.se, se)


def million(options, is_peer):
    """The reference is the 1/n term, which is exact at this width."""
    width, term = 10**6, EXPANSIONS["sine"]
    gap = jaxtp.distance_to_limit(jax.random.key(0), *SINE, width=width, **options)
    miss = miss_of(gap.marginal, term["marginal"] / width, term["marginal_se"] / width)
    return Done(sound=gap.resolved, miss=miss)


def importance(count):
    def run(options, is_peer):
        draws = min(count, 4000) if is_peer else count
        drawn = jaxtp.sample_posterior(
            jax.random.key(0), *SINE, width=4096, method="importance", num_samples=draws, **options
        )
        return Done(draws, drawn.diagnostics.ok)

    return run


def against_reference(method):
    def run(options, is_peer):
        name, entry = entries("finite", 8)[0]
        sampler = {"width": entry["width"], "method": method, "num_chains": "auto"}
        drawn = jaxtp.sample_posterior(jax.random.key(0), *problem(name), **sampler, **options)
        return Done(drawn.diagnostics.ess, drawn.diagnostics.ok, worst_score(drawn, entry))

    return run


def hmc(arguments, width, **more):
    def run(options, is_peer):
        sampler = {"width": width, "method": "hmc", "num_chains": "auto"}
        drawn = jaxtp.sample_posterior(jax.random.key(0), *arguments, **sampler, **more, **options)
        return Done(drawn.diagnostics.ess, drawn.diagnostics.ok)

    return run


def joint(**more):
    def run(options, is_peer):
        entry = next(entry for name, entry in entries("wide", 2048) if name == "sine")
        gap = jaxtp.distance_to_limit(jax.random.key(0), *SINE, width=2048, **more, **options)
        miss = miss_of(gap.marginal, entry["marginal_w1"], entry["marginal_w1_se"])
        return Done(sound=gap.resolved and gap.joint_lower.value < gap.joint_upper.value, miss=miss)

    return run


def expansion(arguments, rtol, reference=None):
    def run(options, is_peer):
        term = jaxtp.expand(jax.random.key(0), *arguments, rtol=rtol, keep_kernels=False, **options)
        if reference is None:
            return Done(sound=term.resolved)
        miss = miss_of(term.marginal, reference["marginal"], reference["marginal_se"])
        return Done(sound=term.resolved, miss=miss)

    return run


def kernel(activation, rows):
    def run(options, is_peer):
        x = np.random.default_rng(0).normal(size=(rows, 16)).astype(options["dtype"] or float)
        with jax.enable_x64(x.dtype == np.float64):
            jaxtp.kernel(jaxtp.MLP(3, activation), x).block_until_ready()
        return Done()

    return run


def pooled_kernel(options, is_peer):
    x = np.random.default_rng(0).normal(size=(200, 8, 8, 1)).astype(options["dtype"] or float)
    with jax.enable_x64(x.dtype == np.float64):
        jaxtp.kernel(network("GlobalAvgPool"), x).block_until_ready()
    return Done()


def convolutional(options, is_peer):
    images = np.random.default_rng(0).normal(size=(12, 8, 8, 1))
    problem = jaxtp.Model(network("Flatten"), STUDENT), images[:8], images[:8].mean((1, 2, 3))
    sampler = {"width": 32, "method": "importance", "num_samples": 2000}
    drawn = jaxtp.sample_posterior(jax.random.key(0), *problem, images[8:], **sampler, **options)
    return Done(sound=drawn.diagnostics.ok)


def log_normal(options, is_peer):
    model, *data = SINE
    prior = jaxtp.ScaleMixture(LogNormal(0.0, 1.0), noise_ratio=0.1)
    problem = jaxtp.Model(model.net, prior), *data
    gap = jaxtp.distance_to_limit(jax.random.key(0), *problem, width=2048, **options)
    return Done(sound=gap.resolved)


def scored_sweep(options, is_peer):
    model, x, y, x_test = many_rows(540)
    study = jaxtp.sweep(
        jax.random.key(0),
        *(model, x[:40], y[:40], x_test),
        widths=[32],
        held_out=(x[40:], y[40:]),
        log_evidence=True,
        expansion=False,
        num_chains="auto",
        **options,
    )
    return Done(sound=not study.failures and bool(study.table.resolved.all()))


def image_sized(rows, depth, activation, labels=False):
    """Random rows of MNIST's size near a few directions, with two classes."""
    random = np.random.default_rng(0)
    causes = random.normal(size=(rows + 8, 16))
    x = causes @ random.normal(size=(16, 784)) / 5 + 0.6 * random.normal(size=(rows + 8, 784))
    y = 1.0 * (causes[8:, 0] + causes[8:, 1] * causes[8:, 2] > 0)
    net = jaxtp.MLP(depth, activation, 2.0, 0.1)
    if labels:
        return jaxtp.Model(net, jaxtp.Fixed(1.0), jaxtp.likelihoods.Bernoulli()), x[8:], y, x[:8]
    return jaxtp.Model(net, jaxtp.Fixed(1.0, 0.1)), x[8:], 2 * y - 1, x[:8]


def field_sized(*shape, **kind):
    def run(options, is_peer):
        return hmc(image_sized(*shape, **kind), 256, num_samples=800, num_warmup=100)(
            options, is_peer
        )

    return run


def referenced(problems, name):
    """`hmc` at width 8, on a problem of one of the tests' modules of references."""

    def run(options, is_peer):
        sampler = {"width": 8, "method": "hmc", "num_chains": "auto"}
        drawn = jaxtp.sample_posterior(
            jax.random.key(0), *problems.problem(name), **sampler, **options
        )
        miss = problems.worst(drawn, problems.answer(name, 8))
        return Done(drawn.diagnostics.ess, drawn.diagnostics.ok, miss)

    return run


def labelled_gap(options, is_peer):
    problem = with_likelihoods.problem("binary")
    gap = jaxtp.distance_to_limit(jax.random.key(0), *problem, width=1024, **options)
    return Done(sound=gap.resolved)


# With `--quick`, time may run out. So the first jobs are one of each kind.
JOBS = [
    Job("The distances on `sine` at width 2,048", joint()),
    Job("`hmc` on `sine` at width 8", against_reference("hmc")),
    Job("`expand` on `sine` to 2%", expansion(SINE, 0.02, EXPANSIONS["sine"])),
    Job("`hmc` with labels at width 8", referenced(with_likelihoods, "binary")),
    Job(
        "`hmc` on 1,000 × 784 labels at width 256",
        field_sized(1000, 2, "relu", labels=True),
        "device",
    ),
    Job("The same as regression", field_sized(1000, 2, "relu"), "device"),
    Job("`hmc` on 200 × 784 with ten layers of 256", field_sized(200, 10, "erf"), "device"),
    Job("`hmc` on 900 rows at width 64", hmc(many_rows(900), 64), "device"),
    Job("`expand` on 5,000 rows to 5%", expansion(many_rows(5000), 0.05), "device"),
    *(
        Job(f"`hmc` on `{name}` at width 8", referenced(with_likelihoods, name), "device")
        for name in with_likelihoods.ANSWERS
        if name != "binary"
    ),
    Job("`hmc` with priors on every variance", referenced(with_priors, "every_variance"), "device"),
    Job("The distances with labels at width 1,024", labelled_gap),
    Job("`gibbs` on `sine` at width 8", against_reference("gibbs")),
    Job("The distances on `sine` at width 10⁶", million, has_peer=False),
    Job("`importance` at width 4,096, 4,000 draws", importance(4000)),
    Job("`importance` at width 4,096, 65,536 draws", importance(65_536)),
    Job("The distances at width 2,048 with `refine`", joint(refine=True), quick="nowhere"),
    Job("`hmc` on `surface` at width 64", hmc(problem("surface"), 64)),
    Job("A sweep's cell on 40 rows, with scores and the evidence", scored_sweep),
    Job("An erf kernel on 16,000 rows", kernel("erf", 16_000)),
    Job("An ELU kernel on 1,000 rows", kernel("elu", 1000)),
    Job("A convolutional kernel with pooling on 200 images", pooled_kernel),
    Job("`importance` on a convolutional network at width 32", convolutional),
    Job("The distances at width 2,048 with a log-normal prior", log_normal),
]
