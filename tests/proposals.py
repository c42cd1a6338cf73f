"""One streamed proposal and its control variate, as one function that can be traced."""

import jax

from jaxtp.finite import records
from jaxtp.finite.samplers import proposals
from jaxtp.nn.network import finite_stack


def ticket_of(key):
    return proposals._Ticket(*jax.random.key_data(jax.random.split(key)))


def proposal_with_control(key, problem):
    """The control must be the problem's first observable."""
    control = problem.observables[0]
    record = proposals._record(proposals._Shared(problem), ticket_of(key))
    shared = control, problem, finite_stack(problem.model.net, problem.widths)
    return record, records._control(shared, record.observed[control.name])
