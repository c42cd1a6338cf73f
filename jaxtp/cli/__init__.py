"""The command line."""

import atexit
import gc

from jaxtp._core.stopping import stop_on_signals


def main() -> None:
    """Run a command. Nothing slow is imported until Ctrl-C can be answered."""
    stop_on_signals()
    atexit.register(gc.freeze)  # Or Python takes half a second to free what is about to go anyway.
    from jaxtp.cli.commands import run

    run()
