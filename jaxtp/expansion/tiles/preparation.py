"""The limit's moments going up through the layers in tiles, and the response of K′ coming down."""

from typing import NamedTuple

import numpy as np

from jaxtp._core.precision import to_device
from jaxtp._core.progress import Report
from jaxtp._core.trees import take_rows
from jaxtp._numerics.special import reciprocal
from jaxtp.expansion.differences import Pairs, steepness_of
from jaxtp.expansion.neurons import NeuronLaw, neuron_law
from jaxtp.expansion.readout import Readout, linearise
from jaxtp.expansion.response import Response, Route
from jaxtp.expansion.sources import Source
from jaxtp.expansion.tiles.grid import Grid, Place
from jaxtp.expansion.tiles.sources import EarlierSource, LastSource
from jaxtp.finite.problem import Problem
from jaxtp.limit.kernels.kernel import check_kernel
from jaxtp.model.conditioning.closed_form import ClosedForm
from jaxtp.nn.activations import Activation
from jaxtp.nn.layers.affine import Affine
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.network import limit_stack, single_layers


class _Layer:
    """A hidden layer of the limit, given the tiles of the moments `below` it."""

    def __init__(
        self, grid: Grid, dense: Affine, activation: Activation, below: np.ndarray
    ) -> None:
        self._dense, self._activation, self._below = dense, activation, below
        self.variances = np.asarray(dense.covariance(grid.diagonal(below)))
        self.roots = np.sqrt(float(dense.weight_var) * reciprocal(self.variances))
        self.moments = np.empty_like(below)
        for number, at in enumerate(grid.places):
            self.moments[number] = check_kernel(self.pairs(number, at).moments())
        self.own_moments = grid.diagonal(self.moments)

    def pairs(self, number: int, at: Place) -> Pairs:
        """Those of one tile."""
        cov = np.asarray(self._dense.covariance(self._below[number]))
        rows, columns = self.variances[at.row][:, None], self.variances[at.column]
        pairs = Pairs.of(self._activation, cov, rows, columns)
        if at.row == at.column:
            np.fill_diagonal(pairs.rho, 1)
        return pairs

    def own_response(self, dtype: np.dtype) -> Response:
        """That of each point with itself."""
        pairs = Pairs(
            self._activation, np.ones_like(self.variances), self.variances, self.variances
        )
        return pairs.response(self.own_moments, dtype)

    def neurons(self, grid: Grid) -> NeuronLaw:
        """Their law."""
        return neuron_law(self._activation, grid.joined(self._dense.covariance(self._below)))


class _Descent(NamedTuple):
    """The response of K′ to a layer's pre-activations, and the steepness from that layer on."""

    response: Response
    rho: np.ndarray
    roots: np.ndarray
    steepness: float

    def route(self, number: int, at: Place) -> Route:
        """That of one tile."""
        both = self.roots[at.row][:, None], self.roots[at.column]
        return Route(take_rows(self.response, number), self.rho[number], *both)

    def pulled(self, grid: Grid, gradient: np.ndarray, below: _Layer) -> tuple[np.ndarray, float]:
        """`by_own` and `centre` of the source of the layer below."""
        by_own, centre = np.zeros_like(self.roots), 0.0
        zero, one = np.zeros(()), np.ones(())
        for number, at in enumerate(grid.places):
            route, weights = self.route(number, at), at.copies * gradient[number]
            by_own[at.row] += np.sum(weights * route.first(zero, one, zero), axis=1)
            by_own[at.column] += np.sum(weights * route.first(zero, zero, one), axis=0)
            centre += float(np.sum(weights * route.first(below.moments[number], zero, zero)))
        return by_own, centre + float(np.sum(by_own * below.own_moments))


def _descend(grid: Grid, layer: _Layer, above: _Descent | float, dtype: np.dtype) -> _Descent:
    """One layer further down. Above the last there is only the readout's weight variance."""
    response = Response(*(_tiles_like(layer.moments) for _ in Response._fields))
    rho, own = _tiles_like(layer.moments), layer.own_response(dtype)
    moments = grid.banded(grid.unbanded(layer.own_moments))  # So that no blank counts as steep.
    steepness = above.steepness if isinstance(above, _Descent) else 0.0
    for number, at in enumerate(grid.places):
        pairs = layer.pairs(number, at)
        found = pairs.response(layer.moments[number], dtype)
        slope = steepness_of(found.by_rho, moments[at.row][:, None], moments[at.column])
        steepness = max(steepness, slope)
        if isinstance(above, _Descent):
            rows = Response(*(each[at.row][:, None] for each in own))
            columns = take_rows(own, int(at.column))
            found = above.route(number, at).after(found, rows, columns)
        else:
            found = Response(*(above * each for each in found))
        rho[number] = pairs.rho
        for tiles, tile in zip(response, found, strict=True):
            tiles[number] = tile  # type: ignore[index]
    return _Descent(response, rho, layer.roots, steepness)


def _tiles_like(tiles: np.ndarray) -> np.ndarray:
    """Room for as many, aligned so that JAX on a CPU takes it over without a copy."""
    room = np.empty(tiles.size + 8)
    start = -room.ctypes.data % 64 // room.itemsize
    return room[start : start + tiles.size].reshape(tiles.shape)


def _ascend(grid: Grid, problem: Problem, report: Report) -> list[_Layer]:
    listed = list(single_layers(problem.model.net))
    dense = [each for each in listed if isinstance(each, Affine)]
    activations = [each.activation for each in listed if isinstance(each, Elementwise)]
    inputs = np.asarray(problem.inputs, np.float64)
    moments = grid.cut(inputs @ inputs.T / inputs.shape[1])
    layers: list[_Layer] = []
    for own, activation in zip(dense, activations, strict=True):
        report(0, f"preparing layer {len(layers) + 1}")
        layers.append(_Layer(grid, own, activation, moments))
        moments = layers[-1].moments
    return layers


def tiled_sources(
    problem: Problem, observations: ClosedForm, whitener: np.ndarray, report: Report
) -> tuple[list[Source], Readout, float]:
    """One for each hidden layer; the limit's posterior; and the steepness after the first."""
    net, dtype, grid = problem.model.net, problem.x.dtype, Grid.of(problem.points.total)
    layers, top = _ascend(grid, problem, report), limit_stack(net, net.depth).readout
    kernel = grid.joined(top.covariance(layers[-1].moments))
    readout, gradient = linearise(observations, kernel, whitener)
    del kernel
    gradient = grid.cut(gradient)
    on_device = to_device(gradient, dtype)
    laws = [to_device((each.neurons(grid), each.moments), dtype) for each in layers]
    gain = float(top.weight_var)
    copies = np.array([at.copies for at in grid.places])
    centre = gain * float(copies @ np.einsum("tij,tij->t", gradient, layers[-1].moments))
    own_centre, own_gain = to_device([np.array(centre), np.array(gain)], dtype)
    sources: list[Source] = [LastSource(grid, *laws.pop(), on_device, own_centre, own_gain)]
    descent: _Descent | None = None
    while laws:
        report(0, f"following layer {len(laws)}")
        descent = _descend(grid, layers.pop(), descent or gain, dtype)
        by_own, centre = descent.pulled(grid, gradient, layers[-1])
        source = EarlierSource(
            grid,
            *laws.pop(),
            gradient=on_device,
            centre=np.array(centre),
            response=descent.response,
            rho=descent.rho,
            roots=descent.roots,
            own_moments=layers[-1].own_moments,
            by_own=by_own,
        )
        sources.insert(0, to_device(source, dtype))
    return sources, readout, descent.steepness if descent else 0.0
