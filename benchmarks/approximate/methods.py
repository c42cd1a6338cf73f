"""The methods. Each takes a key and a `Task`, and gives an `Answer` or just its posterior.

None is tuned on the exact answer: each goes by what its users have, the ELBO or validation rows.
"""

import itertools
import math
from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax.flatten_util import ravel_pytree

import jaxtp

DRAWS = 8000
MEMBERS = 32
CHAINS = 4


class Answer(NamedTuple):
    """Anything that `jaxtp.compare` takes, and what the tuning chose."""

    posterior: Any
    chosen: str = ""
    num_chains: int = 1


def mean_field(key, task):
    """NumPyro's `AutoNormal`, by Adam with a cosine decay."""
    fit_key, score_key, draw_key = jax.random.split(key, 3)
    model, steps = jaxtp.numpyro_model(task.model, task.width), 20_000

    def fitted(rate):
        guide = numpyro.infer.autoguide.AutoNormal(model, init_loc_fn=numpyro.infer.init_to_sample)
        optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps))
        svi = numpyro.infer.SVI(model, guide, optimiser, numpyro.infer.Trace_ELBO())
        params = svi.run(fit_key, steps, task.x, task.y, progress_bar=False).params
        elbo = numpyro.infer.Trace_ELBO(num_particles=2000, vectorize_particles=False)
        loss = float(elbo.loss(score_key, params, model, guide, task.x, task.y))
        return loss, guide, params, rate

    fits = [fitted(rate) for rate in (0.002, 0.01, 0.05)]
    _, guide, params, rate = min(fits, key=lambda fit: np.nan_to_num(fit[0], nan=np.inf))
    predictive = numpyro.infer.Predictive(model, guide=guide, params=params, num_samples=DRAWS)
    return Answer(
        predictive(draw_key, task.x_test)["f"],
        f"rate {rate}, of losses {[round(fit[0], 1) for fit in fits]}",
    )


def _trained(task, layers, state, optimiser, steps):
    """The layers and the optimiser's state, after this many more steps towards a mode."""

    def step(_, now):
        layers, state = now
        updates, state = optimiser.update(
            jax.grad(lambda own: -task.log_posterior(own))(layers), state
        )
        return optax.apply_updates(layers, updates), state

    return jax.lax.fori_loop(0, steps, step, (layers, state))


def laplace(key, task):
    """Linearised about the best mode found, with the whole Gauss-Newton matrix."""
    start_key, draw_key = jax.random.split(key)
    start, steps = task.prior_draw(start_key), 10_000

    @jax.jit
    def mode(rate):
        optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps))
        return _trained(task, start, optimiser.init(start), optimiser, steps)[0]

    modes = {rate: mode(rate) for rate in (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)}
    rate = max(modes, key=lambda each: np.nan_to_num(task.log_posterior(modes[each]), nan=-np.inf))
    flat, unravel = ravel_pytree(modes[rate])
    rows, points = len(task.x), np.vstack([task.x, task.x_test])
    f = task.outputs(modes[rate], points)
    slopes = np.asarray(jax.jacrev(lambda own: task.outputs(unravel(own), points))(flat), float)
    bends = -np.diag(jax.hessian(lambda own: task.log_likelihoods(own, task.y).sum())(f[:rows]))
    # By Woodbury's identity, no matrix is larger than rows × rows.
    seen, unseen = np.sqrt(bends.clip(0))[:, None] * slopes[:rows], slopes[rows:]
    cross = seen @ unseen.T
    covariance = unseen @ unseen.T - cross.T @ np.linalg.solve(np.eye(rows) + seen @ seen.T, cross)
    draws = jax.random.multivariate_normal(draw_key, f[rows:], covariance, (DRAWS,), method="eigh")
    return Answer(draws, f"rate {rate}")


def ensemble(key, task):
    """Draws of the prior, trained by Adam with the prior as weight decay, and stopped early.

    They stop where the members' own validation loss is least, on average.
    """
    start = jax.vmap(task.prior_draw)(jax.random.split(key, MEMBERS))

    @jax.jit
    def further(members, rate, steps):
        return jax.lax.map(lambda own: _trained(task, *own, optax.adam(rate), steps), members)

    found = {}
    for rate in (0.001, 0.01, 0.1):
        members = start, jax.vmap(optax.adam(rate).init)(start)
        for before, after in itertools.pairwise([0, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000]):
            members = further(members, rate, after - before)
            found[f"rate {rate}, {after} steps"] = members[0]
    chosen = max(found, key=lambda each: task.validation_score(found[each], jnp.mean))
    return Answer(task.outputs(found[chosen], task.x_test), chosen)


def langevin(key, task):
    """BlackJAX's SGLD with batches of 32 rows and a constant step. A fifth of each run is burnt."""
    sgld = blackjax.sgld(jax.grad(task.log_posterior))
    kept, burnt = 400, 100

    @jax.jit
    def chain(key, size, thinning):
        def kept_draw(layers, key):
            def step(number, layers):
                batch_key, noise_key = jax.random.split(jax.random.fold_in(key, number))
                rows = jax.random.randint(batch_key, (32,), 0, len(task.x))
                return sgld.step(noise_key, layers, rows, size)

            layers = jax.lax.fori_loop(0, thinning, step, layers)
            return layers, layers

        start_key, run_key = jax.random.split(key)
        keys = jax.random.split(run_key, burnt + kept)
        _, path = jax.lax.scan(kept_draw, task.prior_draw(start_key), keys)
        return jax.tree.map(lambda each: each[burnt:], path)

    tuning_key, *keys = jax.random.split(key, 1 + CHAINS)
    sizes = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
    size = max(sizes, key=lambda each: task.validation_score(chain(tuning_key, each, 60)))
    f = [task.outputs(chain(each, size, 400), task.x_test) for each in keys]
    return Answer(np.concatenate(f), f"step {size}", CHAINS)


def limit(key, task):
    """The infinite-width limit, which ignores the width."""
    if isinstance(task.model.likelihood, jaxtp.likelihoods.Gaussian):
        with jax.enable_x64():
            return jaxtp.condition(task.model, task.x, task.y).joint(task.x_test)
    return exact(key, task._replace(width=math.inf))


def exact(key, task):
    """jaxtp's own draws. A second run of them shows the noise of the comparison."""
    problem = task.model, task.x, task.y, task.x_test
    return jaxtp.sample_posterior(
        key, *problem, width=task.width, num_samples=DRAWS, budget=10, progress=False
    )


def exact_32(key, task):
    """As many exact draws as the ensemble has members, which shows the noise of so few."""
    return exact(key, task).f[:: DRAWS // MEMBERS]


METHODS = {
    each.__name__: each
    for each in (mean_field, laplace, ensemble, langevin, limit, exact, exact_32)
}
