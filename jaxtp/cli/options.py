"""Options that several commands share, and lists typed with commas."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxtp._runtime.errors import JaxtpError


def option(text: str, *names: str) -> Any:
    """An option whose help states its default, if it has one."""
    return typer.Option(*names, help=text, show_default=False)


Features = Annotated[
    str | None, option("Columns to use, with commas. Default: all but the target.")
]
Decimal = Annotated[str | None, option("The decimal mark, . or , where the file leaves a doubt.")]
DropIncomplete = Annotated[
    bool, option("Drop rows with a cell that is empty or not a number.", "--drop-incomplete")
]
Method = Annotated[str | None, option("auto (the default), importance, hmc or gibbs.")]


def parse_list(text: str | None, convert: Callable[[str], Any], flag: str) -> list[Any] | None:
    """The values of a flag that takes several, with commas between them."""
    if text is None:
        return None
    try:
        return [convert(part.strip()) for part in text.split(",")]
    except ValueError:
        raise JaxtpError(
            f"{flag} must be numbers with commas between them, got {text!r}."
        ) from None


def parse_per_layer(text: str | None, convert: Callable[[str], Any], flag: str) -> Any:
    """One value, or a list with one per layer."""
    values = parse_list(text, convert, flag)
    return values[0] if values and len(values) == 1 else values


def parse_widths(text: str | None) -> list[Any] | None:
    """Widths such as `4,16,8x32`, where the last has one width per layer."""

    def width(part: str) -> Any:
        return [int(each) for each in part.split("x")] if "x" in part else int(part)

    return parse_list(text, width, "--widths")


def check_output(path: Path | None, *inputs: Path) -> None:
    """Refuse, before any long work, a file that cannot be written or would replace an input."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir():
        raise JaxtpError(f"{path} cannot be written: it must name a file in a folder that exists.")
    if any(path.resolve() == other.resolve() for other in inputs):
        raise JaxtpError(f"{path} would replace another file of this command. Choose a new name.")
