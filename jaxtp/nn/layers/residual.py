"""The residual block. The fold sees its branch's layers, between a `Fork` and a `Join`."""

from collections.abc import Iterable
from typing import TypeAlias

import equinox as eqx

from jaxtp._core.errors import JaxtpError
from jaxtp._core.types import Inputs
from jaxtp.nn.activations import ActivationLike, as_activation
from jaxtp.nn.foreign import converter_hint
from jaxtp.nn.layers.base import AnyMoments, Integration, Layer, Parameters, WideLaw
from jaxtp.nn.layers.elementwise import Elementwise

Part: TypeAlias = "Layer | Residual"
PartLike: TypeAlias = "Layer | Residual | ActivationLike"


def _as_part(value: PartLike) -> Part:
    if isinstance(value, Layer | Residual):
        return value
    if isinstance(value, type):
        raise JaxtpError(f"{value.__name__} is a class: make a layer of it, {value.__name__}(...).")
    if isinstance(value, list | tuple):
        raise JaxtpError("Give the layers one by one, and unpack a list of them with *layers.")
    if isinstance(value, eqx.Module) and not callable(value):
        raise JaxtpError(
            f"A {type(value).__name__} is not a layer. To reuse the hidden layers of a Sequential, "
            "give *net.layers[:-1]."
        )
    try:
        return Elementwise(as_activation(value))
    except JaxtpError:
        if hint := converter_hint(value):
            raise JaxtpError(
                f"A {type(value).__name__} is not one of jaxtp.layers.{hint}"
            ) from None
        raise


def as_parts(values: Iterable[PartLike]) -> tuple[Part, ...]:
    """Layers, from layers and activations."""
    return tuple(map(_as_part, values))


class Residual(eqx.Module):
    """The input, plus what these layers make of it. They must end in `Dense` or `Conv`.

    Example:
        ```python
        block = jaxtp.layers.Residual("relu", jaxtp.layers.Dense(0.5, 0.0))
        ```
    """

    layers: tuple[Part, ...]

    def __init__(self, *layers: PartLike) -> None:
        self.layers = as_parts(layers)

    def __repr__(self) -> str:
        return f"Residual({', '.join(map(repr, self.layers))})"

    def described(self) -> dict[str, object]:
        """As in `Layer`."""
        return {"layer": "Residual", "layers": [part.described() for part in self.layers]}


class _Mark(Layer):
    """It changes nothing itself, and tells the fold what to do."""

    ties = True

    @property
    def label(self) -> str:
        return "Residual"

    def apply(self, weights: Parameters, features: Inputs) -> Inputs:
        return features

    def limit(self, moments: AnyMoments, integration: Integration) -> AnyMoments:
        return moments


class Fork(_Mark):
    """Where a branch starts. The fold sets aside what it carries."""

    def law_after(self, law: WideLaw) -> WideLaw:
        if not law.wide:
            raise JaxtpError(
                "its input has the data's features, so it cannot grow wide. Put a Dense or a "
                "Conv before it."
            )
        return law._replace(fresh=False, skipped=law)


class Join(_Mark):
    """Where a branch ends. The fold adds what it set aside: neurons, or their moments."""

    def law_after(self, law: WideLaw) -> WideLaw:
        if not law.fresh or law.skipped is None:
            raise JaxtpError(
                "its branch is not Gaussian and uncorrelated with its input. End the branch "
                "with a Dense or a Conv, and put an activation before that or after the block."
            )
        return law.skipped
