"""`jaxtp sweep`: its flags."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxtp._runtime.errors import JaxtpError
from jaxtp.cli.options import (
    Decimal,
    DropIncomplete,
    Features,
    Method,
    option,
    parse_list,
    parse_per_layer,
    parse_widths,
)


def _parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise JaxtpError(f"--shard must be I/N, such as 0/4, got {text!r}.")
    return int(index), int(count)


def sweep(
    file: Annotated[
        Path | None, typer.Argument(help="A TOML settings file; flags override it.")
    ] = None,
    out: Annotated[
        str | None, option("The result folder. Default: named after the settings.")
    ] = None,
    widths: Annotated[
        str | None, option("Such as 4,16,64 or 8x32. Default: 1,2,4 ... 4096.")
    ] = None,
    seeds: Annotated[
        str | None, option("The sampler's seeds. Default: 0.", "--seed", "--seeds")
    ] = None,
    tolerance: Annotated[float | None, option("Say how wide is this close. Default: 0.01.")] = None,
    data: Annotated[str | None, option("A table. Default: the built-in sine problem.")] = None,
    target: Annotated[str | None, option("The column to predict.")] = None,
    features: Features = None,
    rows: Annotated[int | None, option("Training rows. Default: up to 40.")] = None,
    test_rows: Annotated[int | None, option("Test rows. Default: up to 8.")] = None,
    data_seed: Annotated[int | None, option("Chooses those rows. Default: 0.")] = None,
    decimal: Decimal = None,
    drop_incomplete: DropIncomplete = False,
    model: Annotated[str | None, option("A saved model, with the table it was fitted on.")] = None,
    depth: Annotated[int | None, option("Hidden layers. Default: 2.")] = None,
    activation: Annotated[str | None, option("One, or one per layer. Default: erf.")] = None,
    weight_var: Annotated[str | None, option("One, or one per layer. Default: 5.")] = None,
    bias_var: Annotated[str | None, option("One, or one per layer. Default: 5.")] = None,
    readout_weight_var: Annotated[float | None, option("Default: 1.")] = None,
    readout_bias_var: Annotated[float | None, option("Default: 1.")] = None,
    input_scale: Annotated[str | None, option("One, or one per feature. Default: 1.")] = None,
    prior: Annotated[str | None, option("inverse_gamma (the default) or fixed.")] = None,
    a: Annotated[float | None, option("The Inverse-Gamma shape. Default: 3.")] = None,
    b: Annotated[float | None, option("The Inverse-Gamma scale. Default: 2.")] = None,
    noise_ratio: Annotated[
        float | None, option("Its noise variance over sigma^2. Default: 0.1.")
    ] = None,
    variance: Annotated[float | None, option("A fixed sigma^2. Default: 2.")] = None,
    noise_var: Annotated[float | None, option("Its noise variance. Default: 0.1.")] = None,
    method: Method = None,
    num_samples: Annotated[
        int | None, option("Draws a cell. Default: 4000; for sine, 8000.")
    ] = None,
    num_chains: Annotated[int | None, option("Default: 4.")] = None,
    num_warmup: Annotated[int | None, option("Default: 200 for hmc, 500 for gibbs.")] = None,
    num_transport_samples: Annotated[int | None, option("Sinkhorn's clouds. Default: 256.")] = None,
    rtol: Annotated[float | None, option("Draw until marginal has this relative error.")] = None,
    budget: Annotated[float | None, option("Work a cell; 1 is about 15 core-minutes.")] = None,
    workers: Annotated[int | None, option("Worker processes on this machine.")] = None,
    executor: Annotated[str | None, option("local (the default) or slurm.")] = None,
    shard: Annotated[str | None, option("I/N: every N-th cell, from the I-th (from 0).")] = None,
    device: Annotated[str | None, option("cpu, gpu or tpu. Default: JAX's choice.")] = None,
    dtype: Annotated[str | None, option("float64, or float32 (the default on a TPU).")] = None,
    dry_run: Annotated[bool, option("List the cells and their memory.", "--dry-run")] = False,
) -> None:
    """Measure the distance to the infinite-width limit over a range of widths."""
    flags: dict[str, dict[str, Any]] = {
        "": {
            "out": out,
            "widths": parse_widths(widths),
            "seeds": parse_list(seeds, int, "--seed"),
            "tolerance": tolerance,
        },
        "data": {
            "path": data,
            "target": target,
            "features": parse_list(features, str, "--features"),
            "rows": rows,
            "test_rows": test_rows,
            "seed": data_seed,
            "decimal": decimal,
            "drop_incomplete": drop_incomplete or None,
        },
        "model": {
            "path": model,
            "depth": depth,
            "activation": parse_per_layer(activation, str, "--activation"),
            "weight_var": parse_per_layer(weight_var, float, "--weight-var"),
            "bias_var": parse_per_layer(bias_var, float, "--bias-var"),
            "readout_weight_var": readout_weight_var,
            "readout_bias_var": readout_bias_var,
            "input_scale": parse_per_layer(input_scale, float, "--input-scale"),
            "prior": prior,
            "a": a,
            "b": b,
            "noise_ratio": noise_ratio,
            "variance": variance,
            "noise_var": noise_var,
        },
        "sampler": {
            "method": method,
            "num_samples": num_samples,
            "num_chains": num_chains,
            "num_warmup": num_warmup,
            "num_transport_samples": num_transport_samples,
            "rtol": rtol,
            "budget": budget,
        },
        "run": {"workers": workers, "executor": executor, "device": device, "dtype": dtype},
    }
    part = _parse_shard(shard)

    from jaxtp.sweeps.schema import overridden, read_settings

    settings = overridden(read_settings(file), flags)

    from jaxtp.cli.launch import launch

    launch(settings, part, dry_run)
