"""The commands. Each imports JAX only when it runs, so that `--help` is quick."""

import importlib.metadata
import importlib.util
import io
import logging
import os
import sys
import warnings
from typing import Annotated

import typer

from jaxtp._core.compilation_cache import use_cache
from jaxtp._core.errors import JaxtpError, failed_start_explained
from jaxtp._version import __version__
from jaxtp.cli import expand, figures, fit, predict, report, sweep

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    sweep.sweep,
    expand.expand,
    report.report,
    figures.figures,
    fit.fit,
    predict.predict,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"jaxtp {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """How far is a Bayesian neural network's posterior from its infinite-width limit?"""


def _write_any_text() -> None:
    """Files and pipes get UTF-8. A terminal gets what it can show, and escapes for the rest."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _set_up_jax() -> None:
    """Through the environment, which workers and Slurm jobs inherit."""
    use_cache()
    # Otherwise each process takes three quarters of a GPU at once, and a second finds no room.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # On some CPUs this version logs two pages of false alarm for each program that it loads.
    # But with a GPU's plugin, the same log says why that fails to start.
    has_plugin = importlib.util.find_spec("jax_plugins") is not None
    if importlib.metadata.version("jaxlib") == "0.10.1" and not has_plugin:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def run() -> None:
    """Run a command, and turn the failures that a user can mend into one message."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # A stopped command leaves its semaphores to multiprocessing, which frees them with a warning.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    logging.getLogger("bs4").setLevel(logging.ERROR)  # It takes an empty file for undecodable.
    _write_any_text()
    _set_up_jax()
    for command in (sweep, expand):  # A script may have added a prior since they were imported.
        command.declare_flags()
    try:
        with failed_start_explained():
            app()
    except JaxtpError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(
            f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}."
        )
