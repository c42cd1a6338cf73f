"""The command line."""

from jaxtp._core.stopping import stop_on_signals


def main() -> None:
    """Run a command. Nothing slow is imported until Ctrl-C can be answered."""
    stop_on_signals()
    from jaxtp.cli.commands import run

    run()
