"""The commands. Each imports JAX only when it runs, so that `--help` is quick."""

import importlib.metadata
import io
import os
import sys
import warnings
from typing import Annotated

import typer

from jaxtp._runtime.errors import JaxtpError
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


def _cache_compilations() -> None:
    """Through the environment, so that workers and Slurm jobs share the cache too."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(home, "jaxtp")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError:
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    # On some CPUs this version logs two pages of false alarm for each program that it loads.
    if importlib.metadata.version("jaxlib") == "0.10.1":
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # A cache entry that cannot be read or written only costs a compilation.
    warnings.filterwarnings("ignore", message=".*persistent compilation cache.*")


def run() -> None:
    """Run a command, and turn the failures that a user can mend into one message."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # A stopped command leaves its semaphores to multiprocessing, which frees them with a warning.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    _write_any_text()
    _cache_compilations()
    for command in (sweep, expand):  # A script may have added a prior since they were imported.
        command.declare_flags()
    try:
        app()
    except JaxtpError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(
            f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}."
        )
