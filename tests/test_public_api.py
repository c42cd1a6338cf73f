"""The public names, signatures and flags. `python -m tests.test_public_api` prints them."""

import importlib
import inspect
import re

import typer

import jaxtp
from jaxtp.cli.commands import app
from tests.commands import ROOT
from tests.references import DATA

MADE_BY_HAND = {
    *("MLP", "Sequential", "Activation", "Weights", "StudentTRegressor", "LimitClassifier"),
    *("Model", "InverseGamma", "Fixed", "ScaleMixture"),
}
# A prior's other members are for jaxtp itself.
PRIOR_MEMBERS = {
    "InverseGamma": ["mean"],
    "Fixed": ["mean"],
    "ScaleMixture": ["mean", "named", "distribution", "on"],
}


def documented():
    for path in re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE):
        module, _, name = path.rpartition(".")
        yield name, getattr(importlib.import_module(module), name)


def is_part(name):
    return name in (*jaxtp.layers.__all__, *jaxtp.likelihoods.__all__)


def signature(name, fn):
    """A line for each parameter, so that a new one adds a line and changes none."""
    yield name
    parameters = inspect.signature(fn).parameters.values()
    for index, parameter in enumerate(p for p in parameters if p.name not in ("self", "_cls")):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else index
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{name}({place}: {parameter.name}{default})"


def public_api():
    yield from (f"jaxtp.{name}" for name in jaxtp.__all__)
    for name, value in documented():
        if not inspect.isclass(value):
            yield from signature(name, value)
        elif not issubclass(value, Exception):
            if name in MADE_BY_HAND or is_part(name):
                yield from signature(
                    name, value.__new__ if issubclass(value, tuple) else value.__init__
                )
            fields = inspect.get_annotations(jaxtp.Sequential if name == "MLP" else value)
            members = PRIOR_MEMBERS.get(name, vars(value))
            if is_part(name):  # Its methods are for jaxtp itself.
                continue
            if name == "ScaleMixture":
                fields = ["noise_ratio"]
            for member in sorted({*fields, *members}):
                method = inspect.getattr_static(value, member, None)
                if callable(method) and not member.startswith("_"):
                    yield from signature(f"{name}.{member}", getattr(value, member))
                elif not member.startswith(("_", "set_")):
                    yield f"{name}.{member}"
    for name, command in typer.main.get_command(app).commands.items():
        yield from (
            f"jaxtp {name} {flag}" for parameter in command.params for flag in parameter.opts
        )


def test_the_public_api_is_as_pinned():
    pinned, found = set((DATA / "public-api.txt").read_text().splitlines()), set(public_api())
    assert not pinned - found, "These were released, and must keep working."
    assert not found - pinned, "These are new: add them to public-api.txt."


def test_every_public_name_is_documented():
    names = {*jaxtp.__all__, *jaxtp.layers.__all__, *jaxtp.likelihoods.__all__}
    modules = {"datasets", "layers", "likelihoods", "plot"}
    assert names - dict(documented()).keys() == {"__version__", *modules}


if __name__ == "__main__":
    print(*public_api(), sep="\n")
