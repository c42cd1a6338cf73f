"""What a library of neural networks must say for its modules to be read and written."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from jaxtp._core.errors import JaxtpError
from jaxtp._core.types import Array, Inputs, Shape
from jaxtp.nn.layers.base import Layer
from jaxtp.nn.layers.windows import Window

Module: TypeAlias = Callable[..., Any]  # One of the library's, or a plain function.
Pads: TypeAlias = Sequence[Sequence[int]]  # Before and after, along each axis.


class Linear(NamedTuple):
    """A module that has weights. With a `window` it is a convolution.

    `parameters` identifies them, in a library that lets two layers share theirs.
    """

    fan_in: int
    width: int
    has_bias: bool
    window: Window | None = None
    takes_positions: bool = True
    parameters: int | None = None


class Group(NamedTuple):
    """Modules that run in turn, by the code that reaches each. A residual one adds its input."""

    members: Sequence[tuple[str, Module]]
    is_residual: bool = False

    @classmethod
    def of(cls, modules: Sequence[Module], attribute: str, is_residual: bool = False) -> "Group":
        """Those of a list."""
        members = [(f"{attribute}[{index}]", each) for index, each in enumerate(modules)]
        return cls(members, is_residual)


def centred_pads(size: Shape) -> list[tuple[int, int]]:
    """Those that keep the positions, with strides of one."""
    return [((length - 1) // 2, length // 2) for length in size]


def window_of(size: Shape, strides: Shape, padding: str | Pads, wraps: bool) -> Window:
    """A convolution's, from padding as `jax.lax` takes it."""
    if len(size) > 2:
        raise JaxtpError(f"it has {len(size)} axes of positions, and jaxtp takes one or two.")
    padded = "circular" if wraps else "same"
    if padding == "SAME":
        return Window.checked(size, strides, padded)
    if padding == "SAME_LOWER" and max(strides) == 1:
        padding = [(after, before) for before, after in centred_pads(size)]
    if padding == "VALID":
        padding = [(0, 0)] * len(size)
    pads = [] if isinstance(padding, str) else [tuple(each) for each in padding]
    if pads == [(0, 0)] * len(size):
        return Window.checked(size, strides, "valid")
    if pads == centred_pads(size) and max(strides) == 1:
        return Window.checked(size, strides, padded)
    raise JaxtpError(
        f"with strides {strides}, its padding of {padding} puts the windows where jaxtp cannot. "
        'Use padding="SAME" or "VALID".'
    )


def refuse_options(**is_used: bool) -> None:
    """Refuse a layer that uses any of these options."""
    if used := [name for name, value in is_used.items() if value]:
        raise JaxtpError(f"it sets {' and '.join(used)}, which jaxtp's layers do not have.")


class Framework(abc.ABC):
    """A library. The arrays that pass through these methods are laid out as jaxtp's are.

    Attributes:
        name: As in `from_equinox`.
        plain_norm: The arguments that leave its layer norm without a gain and a shift.
    """

    name: ClassVar[str]
    plain_norm: ClassVar[str]

    def unwrapped(self, module: Module) -> Module:
        """The function that it only wraps, or else itself."""
        return module

    @abc.abstractmethod
    def group(self, module: Module) -> Group | None:
        """What it is made of, if it only runs other modules."""

    @abc.abstractmethod
    def linear(self, module: Module) -> Linear | None:
        """Its sizes, if it is a dense or a convolutional layer."""

    @abc.abstractmethod
    def has_state(self, module: Module) -> bool:
        """Whether it holds parameters or running statistics, or draws random numbers."""

    @abc.abstractmethod
    def run(self, module: Module, x: Inputs) -> Inputs:
        """Its outputs for some rows."""

    @abc.abstractmethod
    def dense(self, w: Array, b: Array | None, on_positions: bool) -> Module:
        """The layer with these weights."""

    @abc.abstractmethod
    def conv(self, w: Array, b: Array | None, window: Window) -> Module:
        """The same for a convolution. The window has an entry for each axis."""

    @abc.abstractmethod
    def function(self, layer: Layer) -> Module:
        """One that does the work of a layer without weights."""

    @abc.abstractmethod
    def sequence(self, modules: Sequence[Module]) -> Module:
        """One that runs these in turn."""

    @abc.abstractmethod
    def residual(self, modules: Sequence[Module]) -> Module:
        """One that adds its input to that."""
