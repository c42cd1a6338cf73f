"""What an option is, and how a function's signature and help are made from a group of them."""

import dataclasses
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias, TypeVar

from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.options.limits import check_magnitude

# What a settings file or a flag can hold.
Value: TypeAlias = "bool | int | float | str | list[Value] | None"
Default = TypeVar("Default")
Function = TypeVar("Function", bound=Callable[..., object])


@dataclasses.dataclass(frozen=True)
class Option:
    """One setting.

    Attributes:
        name: The argument, and the key in a settings file.
        kind: Its type in a settings file, such as `float | list[float]`.
        default: Its value when none is given. If that is `None`, `help` says what it means.
        help: What it does, in a sentence or two.
        least: For a whole number, the least that is allowed.
        most: Its stated limit, if it has one.
        word: Text that may stand in place of a whole number.
        positive: Whether it is a number that must be above zero.
        flags: Its flags, if they are not just `--name`.
        python_only: Whether it has no place in a settings file, and no flag.
    """

    name: str
    kind: object
    default: object
    help: str
    _: dataclasses.KW_ONLY
    least: int | None = None
    most: int | None = None
    word: str | None = None
    positive: bool = False
    flags: tuple[str, ...] = ()
    python_only: bool = False


def option(default: Default, help: str, **rules: Any) -> Default:
    """A field of an `Options` class. `rules` are the keyword arguments of `Option`."""
    return dataclasses.field(default=default, metadata={"help": help, **rules})


@dataclasses.dataclass(frozen=True)
class Options:
    """A group of options, with a field for each. Making one checks the values."""

    @classmethod
    def described(cls) -> tuple[Option, ...]:
        """The group's options."""
        return tuple(
            Option(field.name, field.type, field.default, **field.metadata)
            for field in dataclasses.fields(cls)
        )

    @classmethod
    def of(cls, values: Mapping[str, object]) -> Self:
        """The group with these values, and its defaults for the rest."""
        names = [each.name for each in cls.described()]
        for name in values.keys() - names:
            raise TypeError(unknown("keyword argument", name, names))
        return cls(**values)

    def __post_init__(self) -> None:
        from jaxtp._core.checks import as_count, as_parameter

        for each in self.described():
            value = getattr(self, each.name)
            if value is None and each.default is None:
                continue
            if each.word is not None and isinstance(value, str):
                if value != each.word:
                    raise JaxtpError(
                        f"{each.name} must be a whole number or {each.word!r}, got {value!r}."
                    )
            elif each.least is not None:
                value = as_count(value, each.name, each.least, each.most)
            elif each.positive:
                value = float(as_parameter(value, each.name, positive=True))
                check_magnitude(min(value, 1), each.name)  # A huge one only means no limit.
            object.__setattr__(self, each.name, value)


def takes(group: type[Options]) -> Callable[[Function], Function]:
    """Spell out a function's `**options` as this group's, in its signature and its docstring."""

    def spell_out(fn: Function) -> Function:
        signature = inspect.signature(fn)
        *parameters, _ = signature.parameters.values()
        lines = []
        for each in group.described():
            keyword = inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY)
            parameters.append(keyword.replace(default=each.default, annotation=each.kind))
            entry = f"{each.name}: {each.help}"
            if each.default is not None:
                entry += f" Default: {each.default}."
            lines += textwrap.wrap(entry, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        fn.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        before, _, after = inspect.cleandoc(fn.__doc__ or "").partition("    **options:")
        fn.__doc__ = before + "\n".join(lines) + "\n" + after.partition("\n")[2]
        return fn

    return spell_out
