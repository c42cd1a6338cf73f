"""From a module to a network and its widths."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxtp._core.checks import Width
from jaxtp._core.errors import JaxtpError
from jaxtp._core.types import Array
from jaxtp._distributions.uncertain import Setting, as_setting, unstacked
from jaxtp.frameworks.base import Framework, Group, Linear, Module
from jaxtp.frameworks.probing import identify
from jaxtp.nn.foreign import framework_of
from jaxtp.nn.layers.base import Layer, WideLaw
from jaxtp.nn.layers.conv import Conv
from jaxtp.nn.layers.dense import Dense
from jaxtp.nn.layers.elementwise import Elementwise
from jaxtp.nn.layers.pools import Flatten
from jaxtp.nn.layers.residual import Fork, Join, Part, Residual
from jaxtp.nn.mlp import MLP
from jaxtp.nn.network import Sequential

_TAKES_A_VECTOR = "it takes a vector. Flatten or average the positions before it."
_LIST_THEM = (
    "jaxtp cannot see what its __call__ does with the layers that it holds. Give the converter a "
    "list of those layers and their activations, in the order in which they run. For a residual "
    "block, write the network as a jaxtp.Sequential."
)


class _Place(NamedTuple):
    """A module, its number from 1 (such as `3.2` within the third), and the code for it."""

    module: Module
    number: str
    path: str

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except JaxtpError as error:
            name = getattr(self.module, "__name__", type(self.module).__name__)
            where = f"Layer {self.number} ({name}), at module{self.path}"
            raise JaxtpError(f"{where}: {error}") from error.__cause__


class _Step(NamedTuple):
    """A module that holds no others, or the start or the end of a residual branch."""

    place: _Place
    what: Linear | Fork | Join | None


def _steps(framework: Framework, group: Group, within: str = "", path: str = "") -> Iterator[_Step]:
    for number, (own_path, module) in enumerate(group.members, 1):
        place = _Place(framework.unwrapped(module), f"{within}{number}", path + own_path)
        if (inner := framework.group(place.module)) is None:
            with place.named_in_errors():
                linear = framework.linear(place.module)
                if linear is None:
                    _check_has_no_state(framework, place.module)
            yield _Step(place, linear)
            continue
        steps = _steps(framework, inner, f"{place.number}.", place.path)
        yield from (
            [_Step(place, Fork()), *steps, _Step(place, Join())] if inner.is_residual else steps
        )


def _refuse_linen(module: object) -> None:
    if any(kind.__module__.startswith("flax.linen") for kind in type(module).__mro__):
        raise JaxtpError("jaxtp reads Flax's NNX modules, and not Linen's. Write it with flax.nnx.")


def _check_has_no_state(framework: Framework, module: Module) -> None:
    if not callable(module):
        raise JaxtpError("it is not a module or a function.")
    _refuse_linen(module)
    if framework_of(module) not in (None, framework.name):
        raise JaxtpError(f"it is from another library. Use from_{framework_of(module)}.")
    if not framework.has_state(module):
        return
    if type(module).__name__ == "LayerNorm":
        raise JaxtpError(
            f"its gain and its shift would have no prior. Make it with {framework.plain_norm}."
        )
    if type(module).__module__.startswith(f"{framework.name}."):
        raise JaxtpError("jaxtp has no such layer. Take it out, if the network can do without.")
    raise JaxtpError(_LIST_THEM)


class _Variances(NamedTuple):
    weight_var: Array
    bias_var: Array


class _Reading:
    """The layers so far, if the inputs have `rank` axes of positions."""

    def __init__(self, framework: Framework, rank: int, channels: int) -> None:
        self._framework = framework
        self._rank, self._channels = rank, channels
        self._law = WideLaw()
        self._seen: list[Linear] = []
        self._is_flat = False  # Whether a flattening has come since the last weights.
        self.layers: list[Layer] = []

    def _add(self, layer: Layer) -> None:
        if layer.needs_gaussian and not self._seen:
            raise JaxtpError("it comes before any weights. Apply it to the data, and take it out.")
        self._law = layer.law_after(self._law)
        self.layers.append(layer)
        if layer.ends_positions:
            self._rank = 0
        if isinstance(layer, Flatten):
            self._is_flat = True

    def _check_follows(self, linear: Linear) -> None:
        if linear.parameters is not None and any(
            linear.parameters == each.parameters for each in self._seen
        ):
            raise JaxtpError(
                "it shares its weights with an earlier layer, and jaxtp's are independent."
            )
        fits = (
            linear.fan_in % self._channels == 0
            if self._is_flat
            else linear.fan_in == self._channels
        )
        if self._seen and not fits:
            raise JaxtpError(
                f"it takes {linear.fan_in} inputs, but is given {self._channels} channels."
            )

    def _affine(self, linear: Linear, variances: _Variances) -> Layer:
        self._check_follows(linear)
        self._seen.append(linear)
        self._channels, self._is_flat = linear.width, False
        bias_var = variances.bias_var if linear.has_bias else 0.0
        if linear.window is None:
            if self._rank and not linear.takes_positions:
                raise JaxtpError(_TAKES_A_VECTOR)
            return Dense(variances.weight_var, bias_var)
        size, strides, padding = linear.window
        if np.size(size) != self._rank:
            raise JaxtpError(
                f"its window is {size}, but its input has {self._rank} axes of positions."
            )
        return Conv(size, variances.weight_var, bias_var, strides=strides, padding=padding)

    def _without_weights(self, module: Module) -> Layer | None:
        if self._is_flat and type(module).__name__ == "LayerNorm":
            raise JaxtpError("it follows a flattening. Put it straight after a layer with weights.")
        run = functools.partial(self._framework.run, module)
        return identify(module, run, self._rank, self._channels)

    def _check_is_idle(self, step: _Step) -> None:
        with contextlib.suppress(JaxtpError):
            if step.what is None and self._without_weights(step.place.module) is None:
                return
        raise JaxtpError(
            "it follows the readout, which must be last. A sigmoid or a softmax there is part of "
            "the likelihood: take it out, and give the Model one of jaxtp.likelihoods."
        )

    def take(self, steps: Sequence[_Step], variances: Sequence[_Variances]) -> None:
        """Add the layers of these steps. There are variances for each that has weights."""
        left = list(variances)
        for step in steps:
            with step.place.named_in_errors():
                if not left:
                    self._check_is_idle(step)
                elif isinstance(step.what, Linear):
                    self._add(self._affine(step.what, left.pop(0)))
                    if not left and self._rank:
                        raise JaxtpError(f"it is the readout, and so {_TAKES_A_VECTOR}")
                elif (layer := step.what or self._without_weights(step.place.module)) is not None:
                    self._add(layer)


def _layers(
    framework: Framework, steps: Sequence[_Step], variances: Sequence[_Variances]
) -> list[Layer]:
    """Only a convolution says if the inputs have positions. Without one, each rank is tried."""
    linears = [step.what for step in steps if isinstance(step.what, Linear)]
    ranks = [np.size(each.window.size) for each in linears if each.window is not None]
    refusals = {}
    for rank in [ranks[0]] if ranks else [2, 1, 0]:
        reading = _Reading(framework, rank, linears[0].fan_in)
        try:
            reading.take(steps, variances)
        except JaxtpError as error:
            refusals[len(reading.layers)] = error
        else:
            return reading.layers
    raise refusals[max(refusals)]


def _for_each_layer(value: Setting, name: str, count: int) -> Iterator[Array]:
    values = as_setting(value, name, vector=True)
    if values.ndim and len(values) != count:
        raise JaxtpError(
            f"{name} has {len(values)} entries, but {count} layers have weights. Give one value, "
            "or one for each of them, with the readout's last."
        )
    return unstacked(values, count)


def _as_group(framework: Framework, module: Module | Sequence[Module]) -> Group:
    if isinstance(module, Sequence) and not isinstance(module, str):
        return Group.of(list(module), "")
    if (group := framework.group(module)) is not None:
        return group
    _refuse_linen(module)
    name, own = type(module).__name__, framework_of(module)
    if own != framework.name:
        hint = "" if own is None else f" Use from_{own}."
        raise JaxtpError(
            f"from_{framework.name} needs one of that library's modules, got {name}.{hint}"
        )
    if framework.linear(module) is not None:
        return Group([("", module)])
    raise JaxtpError(f"{name} is not the library's own MLP or Sequential, and {_LIST_THEM}")


def _nested(layers: Sequence[Layer]) -> list[Part]:
    """With each branch made a block."""
    open_blocks: list[list[Part]] = [[]]
    for layer in layers:
        if isinstance(layer, Fork):
            open_blocks.append([])
        elif isinstance(layer, Join):
            branch = open_blocks.pop()
            open_blocks[-1].append(Residual(*branch))
        else:
            open_blocks[-1].append(layer)
    return open_blocks[0]


def _simplest(parts: Sequence[Part]) -> Sequential:
    """An `MLP`, if that is what they make."""
    net = Sequential(*parts)
    if [type(part) for part in parts] != [*net.depth * [Dense, Elementwise], Dense]:
        return net
    return MLP(
        net.depth,
        net.activation,
        net.weight_var,
        net.bias_var,
        readout_weight_var=net.readout_weight_var,
        readout_bias_var=net.readout_bias_var,
    )


def read(
    framework: Framework, module: Module | Sequence[Module], weight_var: Setting, bias_var: Setting
) -> tuple[Sequential, Width]:
    """The network with a module's layers and these variances, and its widths."""
    steps = list(_steps(framework, _as_group(framework, module)))
    linears = [step.what for step in steps if isinstance(step.what, Linear)]
    if len(linears) < 2:
        raise JaxtpError("The module has no hidden layer: it needs two layers with weights.")
    weight_vars = _for_each_layer(weight_var, "weight_var", len(linears))
    bias_vars = _for_each_layer(bias_var, "bias_var", len(linears))
    layers = _layers(framework, steps, list(map(_Variances, weight_vars, bias_vars)))
    widths = tuple(each.width for each in linears[:-1])
    return _simplest(_nested(layers)), widths[0] if len(set(widths)) == 1 else widths
