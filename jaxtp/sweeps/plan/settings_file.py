"""The settings file of a sweep: reading it, and checking its keys and their types."""

import difflib
import functools
import operator
import tomllib
import types
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import pydantic

from jaxtp._core.errors import JaxtpError, check_limit
from jaxtp._core.options.limits import (
    MAX_CELLS,
    MAX_SEEDS,
    MAX_SETTINGS_BYTES,
)
from jaxtp._core.options.models import SETTING, SETTINGS
from jaxtp._core.options.option import Option
from jaxtp._core.options.sweeps import TOP, Tables, file_options
from jaxtp.io.text import decode

Schema = dict[str, tuple[Option, ...]]
_STRICT = pydantic.ConfigDict(strict=True, extra="forbid", protected_namespaces=())
_WORDS: dict[object, str] = {
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    bool: "true or false",
    dict[str, Any]: "a table in braces",
}
_A_SETTING = 'a number or a prior such as "log_normal(0.7, 1)"'


def _alternatives(kind: object) -> list[object]:
    """The members of a union. TOML cannot write `None`."""
    members = typing.get_args(kind) if isinstance(kind, types.UnionType) else (kind,)
    return [member for member in members if member is not type(None)]


def _without_empty_lists(kind: object) -> object:
    members = []
    for member in _alternatives(kind):
        if typing.get_origin(member) is list:
            entries = types.GenericAlias(list, _without_empty_lists(*typing.get_args(member)))
            member = Annotated[entries, pydantic.Field(min_length=1)]
        members.append(member)
    return functools.reduce(operator.or_, members)


def _in_words(kind: object) -> str:
    if kind == SETTING:
        return _A_SETTING
    if kind == SETTINGS:
        return f"{_A_SETTING}, or a list of them"
    return " or ".join(
        _WORDS.get(member) or f"a list (each entry {_in_words(*typing.get_args(member))})"
        for member in _alternatives(kind)
    )


def _document_model(schema: Schema) -> type[pydantic.BaseModel]:
    def fields(table: str) -> dict[str, Any]:
        return {each.name: (_without_empty_lists(each.kind), None) for each in schema[table]}

    tables: dict[str, Any] = {
        table: (pydantic.create_model(table, __config__=_STRICT, **fields(table)), None)
        for table in schema
        if table != TOP
    }
    return pydantic.create_model("settings", __config__=_STRICT, **fields(TOP), **tables)


def _place(table: str) -> str:
    return "at the top, before any table" if table == TOP else f"in [{table}]"


def _unknown_key(schema: Schema, table: str, name: str) -> str:
    # A key that several tables have is looked for in this one, and then in the first.
    homes = {each.name: home for home in (*reversed(schema), table) for each in schema[home]}
    tables = [other for other in schema if other != TOP]
    nearest = difflib.get_close_matches(name, [*homes, *tables], n=1, cutoff=0.5)
    if not nearest:
        hint = f"The keys there are: {', '.join(each.name for each in schema[table])}."
    elif nearest[0] in homes:
        hint = f"Did you mean {nearest[0]!r} {_place(homes[nearest[0]])}?"
    else:
        hint = f"Did you mean [{nearest[0]}]?"
    return f"unknown key {name!r} {_place(table)}. {hint}"


def _mistake(schema: Schema, document: dict[str, Any], location: Sequence[int | str]) -> str:
    """What pydantic found wrong at this location, in the user's terms."""
    table, key = TOP, str(location[0])
    if key != TOP and key in schema:
        if len(location) == 1:
            return f"{key} must be a table, written [{key}]."
        table, key = key, str(location[1])
    kinds = {each.name: each.kind for each in schema[table]}
    if key not in kinds:
        return _unknown_key(schema, table, key)
    if table == TOP:
        return f"{key} must be {_in_words(kinds[key])}, got {document[key]!r}."
    return f"{table}.{key} must be {_in_words(kinds[key])}, got {document[table][key]!r}."


def read_file(path: Path) -> Tables:
    """The checked content of a settings file. Paths in it are relative to the file."""
    schema = file_options()
    check_limit(
        path.stat().st_size,
        MAX_SETTINGS_BYTES,
        f"The size of {path} in bytes",
        f"A sweep may have {MAX_SEEDS:,} seeds and {MAX_CELLS:,} cells. A table goes after --data.",
    )
    text = decode(path.read_bytes())
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:  # A number may be too long, or a list too deep.
        hint = " A table goes after --data." if path.suffix.lower() == ".csv" else ""
        raise JaxtpError(f"{path} is not valid TOML: {error}.{hint}") from None
    try:
        _document_model(schema).model_validate(document)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise JaxtpError(f"{path}: {_mistake(schema, document, first['loc'])}") from None

    tables: Tables = {table: document.pop(table, {}) for table in schema}
    tables[TOP] = document
    for values in tables.values():
        for key in values.keys() & {"path", "out"}:
            values[key] = str(path.parent / Path(str(values[key])).expanduser())
    return tables
