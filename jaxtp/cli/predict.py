"""`jaxtp predict`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.sweeps import DataOptions
from jaxtp._core.progress import say
from jaxtp.cli.flags import flag, shared_flag
from jaxtp.cli.outputs import (
    PREDICTIONS,
    Overwrite,
    check_output,
    check_replaceable,
    predictions_like,
)


def predict(
    model: Annotated[Path, typer.Argument(help="A model saved by `jaxtp fit`.")],
    data: Annotated[Path, typer.Argument(help="A table with its features, in any order.")],
    out: Annotated[Path | None, flag("Where to write. Default: standard output.")] = None,
    level: Annotated[float, typer.Option(help="The probability between lower and upper.")] = 0.9,
    decimal: Annotated[str | None, shared_flag(DataOptions, "decimal")] = None,
    drop_incomplete: Annotated[bool, shared_flag(DataOptions, "drop_incomplete")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Predict each row of a table with a fitted model.

    It copies the table, and adds the columns mean, std, lower and upper. They include the noise.
    For labels it adds the most probable as label, and a probability for each class.
    """
    check_output(out, model, data)
    check_replaceable(out, PREDICTIONS, overwrite)

    from jaxtp.io.files import write_atomically
    from jaxtp.io.saved import Fitted, load_model
    from jaxtp.io.tables import csv_bytes, read_table, to_csv
    from jaxtp.model.expression import expression_of

    fitted = load_model(model)
    if not isinstance(fitted, Fitted) or fitted.features is None:
        raise JaxtpError(f"{model} holds no table with named columns. Make one with `jaxtp fit`.")
    say(f"Model: {expression_of(fitted.model)}")  # Standard output is for the table.
    if fitted.members:
        say(f"Predictions average over {len(fitted.members)} draws of its settings.")
    table = read_table(data, fitted.features, from_header=not fitted.numbered)
    inputs = table.numbers(fitted.features, decimal, drop_incomplete)
    result = table.beside(inputs, fitted.summarise(inputs, level))
    if out is None:
        print(to_csv(result), end="")
    else:
        content = csv_bytes(result)
        check_replaceable(out, predictions_like(content), overwrite)
        write_atomically(out, content)
