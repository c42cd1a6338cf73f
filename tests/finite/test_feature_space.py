import re

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp.finite.problem import build_problem
from jaxtp.finite.samplers import chains, proposals
from jaxtp.finite.samplers.gibbs import Gibbs
from jaxtp.finite.samplers.hmc import RoughHmc
from jaxtp.finite.target import Target
from jaxtp.nn.moments import Gram
from tests import linear
from tests.proposals import ticket_of

MODEL = jaxtp.Model(jaxtp.MLP(2, "erf", 2.0, 0.5), jaxtp.InverseGamma(3.0, 2.0, 0.1))


def target_of(rows, width, outputs=1, **options):
    x, y = np.split(np.random.default_rng(0).normal(size=(rows + 3, 2 + outputs)), [2], axis=1)
    data = x[:rows], y[:rows], x[rows:]
    problem = build_problem(MODEL, *data, width, np.dtype(float), SamplerOptions(), **options)
    return Target(problem, problem.width_tuple)


def test_the_two_spaces_agree_to_rounding_on_one_draw():
    problem = target_of(rows=40, width=6, outputs=2).problem
    design = np.random.default_rng(1).normal(size=(43, 7))

    def gram(design):
        return Gram(design @ design.T, (design**2).sum(axis=1))

    @jax.jit
    def both(design, observations):
        def by_features(design, observations):
            return observations.on_features(design, joint=False).log_weight(())

        def by_kernel(design, observations):
            return observations.on_kernel(gram(design), joint=False).log_weight(())

        laws = [
            observations.on_features(design, joint=True).conditional(None, ()),
            observations.on_kernel(gram(design), joint=True).conditional(None, ()),
        ]
        laws = [law._replace(left_out=law.left_out()) for law in laws]
        slopes = [jax.grad(f, (0, 1))(design[:40], observations) for f in (by_features, by_kernel)]
        return list(zip(laws, slopes, strict=True))

    one, other = both(design, problem.observations())
    for found, expected in zip(jax.tree.leaves(one), jax.tree.leaves(other), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)


def holds_a_square(fn, *arguments):
    """Whether the program has an array with two axes as long as the rows, 203, or the points."""
    return re.search(r"20[36]x20[36]x", jax.jit(fn).lower(*arguments).as_text()) is not None


@pytest.mark.parametrize("method", [RoughHmc, Gibbs])
def test_no_chain_holds_a_rows_by_rows_matrix(key, method):
    def iteration(target):
        shared = chains._Shared(method, 10, 1, chains._Keys(key, key, key, key), target)
        turn = chains._Turn(0, 0, chains._start(shared, 0))
        return chains._record(shared, turn._replace(chain=chains._move(shared, turn).chain))

    assert not holds_a_square(iteration, target_of(203, 16, keep_weights=True))


@pytest.mark.parametrize(("width", "expected"), [(16, False), (256, True)])
def test_nor_does_a_proposal_unless_it_is_wide(key, width, expected):
    target = target_of(203, width)
    shared = proposals.Proposals(key, target, 1)._shared(target.problem)
    assert holds_a_square(proposals._record, shared, ticket_of(key)) == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("error::jaxtp.SamplerWarning")
@pytest.mark.parametrize(
    ("method", "rows", "features", "widths"),
    [("hmc", 1000, 24, (12,)), ("gibbs", 200, 24, (12,))],
)
def test_a_linear_network_matches_its_exact_posterior(key, method, rows, features, widths):
    model, *data = linear.table_problem(rows, features, len(widths))
    options = {"method": method, "num_samples": 2000, "log_evidence": True}
    draws = jaxtp.sample_posterior(key, model, *data, width=widths, **options)
    exact, limit = (linear.exact_posterior(model.prior, each, *data) for each in (widths, None))
    assert max(linear.misses(draws, exact).values()) < 4
    assert linear.misses(draws, limit)["log_evidence"] > 8
