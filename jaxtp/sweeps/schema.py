"""The settings file of a sweep: its keys, their types, and how flags override it."""

import difflib
import tomllib
import types
import typing
from pathlib import Path
from typing import Any

from jaxtp._runtime.errors import JaxtpError

Settings = dict[str, dict[str, Any]]  # By table; the top level is "".

_NUMBERS = float | list[float]
_MODEL: dict[str, Any] = {
    "depth": int,
    "activation": str | list[str],
    "weight_var": _NUMBERS,
    "bias_var": _NUMBERS,
    "readout_weight_var": float,
    "readout_bias_var": float,
    "input_scale": _NUMBERS,
    "prior": str,
    "a": float,
    "b": float,
    "noise_ratio": float,
    "variance": float,
    "noise_var": float,
}
SCHEMA: dict[str, dict[str, Any]] = {
    "": {"widths": list[int | list[int]], "seeds": list[int], "out": str, "tolerance": float},
    "data": {
        "path": str,
        "target": str,
        "features": list[str],
        "rows": int,
        "test_rows": int,
        "seed": int,
        "decimal": str,
        "drop_incomplete": bool,
    },
    "model": _MODEL | {"path": str},
    "grid": {name: list[kind] for name, kind in _MODEL.items()},  # type: ignore[valid-type]
    "sampler": {
        "method": str,
        "num_samples": int,
        "num_chains": int,
        "num_warmup": int,
        "budget": float,
        "rtol": float,
        "num_transport_samples": int,
    },
    "run": {"executor": str, "workers": int, "device": str, "dtype": str},
    "slurm": {
        "partition": str,
        "account": str,
        "gpus": int,
        "cpus": int,
        "memory": str,
        "time": int | str,
        "max_parallel": int,
    },
}
_WORDS = {int: "a whole number", float: "a number", str: "text in quotes", bool: "true or false"}


def _fits(value: Any, kind: Any) -> bool:
    if isinstance(kind, types.UnionType):
        return any(_fits(value, each) for each in typing.get_args(kind))
    if typing.get_origin(kind) is list:
        return (
            isinstance(value, list)
            and bool(value)
            and all(_fits(v, *typing.get_args(kind)) for v in value)
        )
    return type(value) is kind or (kind is float and type(value) is int)


def _in_words(kind: Any) -> str:
    if isinstance(kind, types.UnionType):
        return " or ".join(map(_in_words, typing.get_args(kind)))
    return _WORDS.get(kind) or f"a list (each entry {_in_words(*typing.get_args(kind))})"


def _unknown_key(path: Path, table: str, name: str) -> JaxtpError:
    homes = {key: home for home in reversed(SCHEMA) for key in SCHEMA[home]}
    homes |= dict.fromkeys(SCHEMA.get(table, ()), table)
    nearest = difflib.get_close_matches(name, [*homes, *filter(None, SCHEMA)], n=1, cutoff=0.5)

    def place(table: str) -> str:
        return f"in [{table}]" if table else "at the top, before any table"

    hint = f"The keys there are: {', '.join(SCHEMA[table])}."
    if nearest:
        key = nearest[0]
        hint = (
            f"Did you mean {key!r} {place(homes[key])}?"
            if key in homes
            else f"Did you mean [{key}]?"
        )
    return JaxtpError(f"{path}: unknown key {name!r} {place(table)}. {hint}")


def read_settings(path: Path | None) -> Settings:
    """The checked content of a settings file. Paths in it are relative to the file."""
    settings: Settings = {table: {} for table in SCHEMA}
    if path is None:
        return settings
    content = path.read_bytes()
    try:
        wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        document = tomllib.loads(content.decode("utf-16" if wide else "utf-8-sig"))
    except ValueError as error:
        hint = " A table goes after --data." if path.suffix.lower() == ".csv" else ""
        raise JaxtpError(f"{path} is not valid TOML in UTF-8: {error}.{hint}") from None
    for name, value in document.items():
        is_table = bool(name) and name in SCHEMA
        if is_table and not isinstance(value, dict):
            raise JaxtpError(f"{path}: {name} must be a table, written [{name}].")
        table, entries = (name, value) if is_table else ("", {name: value})
        for key, entry in entries.items():
            if key not in SCHEMA[table]:
                raise _unknown_key(path, table, key)
            if not _fits(entry, SCHEMA[table][key]):
                label = f"{table}.{key}".lstrip(".")
                raise JaxtpError(
                    f"{path}: {label} must be {_in_words(SCHEMA[table][key])}, got {entry!r}."
                )
            relative = key in ("path", "out")
            settings[table][key] = (
                str(path.parent / Path(entry).expanduser()) if relative else entry
            )
    return settings


def overridden(settings: Settings, flags: Settings) -> Settings:
    """The settings with each flag that was given. A model's flag also replaces its grid axis."""
    given = {t: {k: v for k, v in flags.get(t, {}).items() if v is not None} for t in settings}
    merged = {table: settings[table] | given[table] for table in settings}
    merged["grid"] = {k: v for k, v in merged["grid"].items() if k not in given["model"]}
    return merged
