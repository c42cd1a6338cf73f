"""Flags made from the options that a settings file has too, and lists typed with commas."""

import functools
import inspect
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple, TypeVar

import typer

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.models import SETTING, SETTINGS
from jaxtp._core.options.option import Option, Options, Value
from jaxtp._core.options.sweeps import Tables

Entry = TypeVar("Entry")
_OUTER_COMMA = re.compile(r",(?![^()]*\))")


def flag(text: str, *names: str) -> object:
    """A flag whose help states its default, if it has one."""
    return typer.Option(*names, help=text, show_default=False)


def _names(option: Option) -> tuple[str, ...]:
    return option.flags or (f"--{option.name.replace('_', '-')}",)


def _flag_of(option: Option) -> object:
    text = option.help
    if option.default is not None and option.default is not False:
        text += f" Default: {str(option.default).removesuffix('.0')}."
    return flag(text, *_names(option))


def shared_flag(group: type[Options], name: str) -> object:
    """The flag of one option of a group."""
    return next(_flag_of(each) for each in group.described() if each.name == name)


def parse_list(text: str, convert: Callable[[str], Entry], name: str) -> list[Entry]:
    """The values of a flag that takes several, with commas between them."""
    try:
        return [convert(part.strip()) for part in _OUTER_COMMA.split(text)]
    except ValueError:
        raise JaxtpError(
            f"{name} must be numbers with commas between them, got {reprlib.repr(text)}."
        ) from None


def parse_per_layer(text: str, convert: Callable[[str], Entry], name: str) -> Entry | list[Entry]:
    """One value, or a list with one per layer."""
    values = parse_list(text, convert, name)
    return values[0] if len(values) == 1 else values


def _parse_settings(text: str, name: str) -> object:
    def setting(part: str) -> float | str:
        return part if "(" in part else float(part)

    try:
        return parse_per_layer(text, setting, name)
    except JaxtpError:
        raise JaxtpError(
            f"{name} takes numbers, or priors such as 'log_normal(0.7, 1)', got "
            f"{reprlib.repr(text)}."
        ) from None


def parse_widths(text: str, name: str = "--widths") -> list[int | list[int]]:
    """Widths such as `4,16,8x32`, where the last has one width per layer."""

    def width(part: str) -> int | list[int]:
        return [int(each) for each in part.split("x")] if "x" in part else int(part)

    return parse_list(text, width, name)


# A flag for an option of any of these types takes text, and parses it so.
_PARSERS: dict[object, Callable[[str, str], object]] = {
    int | str: lambda text, name: parse_list(text, int, name)[0] if text.isdecimal() else text,
    list[str] | None: lambda text, name: parse_list(text, str, name),
    list[int] | None: lambda text, name: parse_list(text, int, name),
    list[int | list[int]] | None: parse_widths,
    str | list[str]: lambda text, name: parse_per_layer(text, str, name),
    SETTING: _parse_settings,
    SETTINGS: _parse_settings,
}


class TableFlag(NamedTuple):
    """The flag that overrides an option in a table of the settings file."""

    table: str
    option: Option

    @property
    def argument(self) -> str:
        """Its name in Python. Two tables may have a key of one name."""
        return f"{self.table or 'top'}_{self.option.name}"

    def parameter(self) -> inspect.Parameter:
        """How typer is told of it. Its value is `None` unless it is given."""
        kind = str if self.option.kind in _PARSERS else self.option.kind
        annotation = Annotated[kind, _flag_of(self.option)]  # type: ignore[valid-type]
        return inspect.Parameter(
            self.argument, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def parse(self, given: Value) -> Value:
        """The value as the settings file would hold it."""
        parser = _PARSERS.get(self.option.kind)
        if parser is None:
            return given
        return parser(str(given), _names(self.option)[0])  # type: ignore[return-value]


def given_tables(flags: Sequence[TableFlag], values: Mapping[str, Value]) -> Tables:
    """The flags that were given, as a settings file would hold them."""
    tables: Tables = {}
    for each in flags:
        if (given := values[each.argument]) is not None:
            tables.setdefault(each.table, {})[each.option.name] = each.parse(given)
    return tables


_written_signature = functools.cache(inspect.signature)


def declare(command: Callable[..., None], flags: Sequence[TableFlag]) -> None:
    """Replace a command's `**values`, for typer, by these flags. They follow its one argument."""
    written = _written_signature(command)
    file, *own, _ = written.parameters.values()
    parameters = [file, *(each.parameter() for each in flags), *own]
    command.__signature__ = written.replace(parameters=parameters)  # type: ignore[attr-defined]
