"""What a stored result was computed from, so that one copied in from another sweep is noticed."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxtp.plot.posteriors import Picture
from jaxtp.sweeps.cell import Cell, Result
from jaxtp.sweeps.store.identity import Settings, data_of, digest, models_by_width

Origin: TypeAlias = dict[str, Any]  # JSON values.


def origin_of(settings: Settings, setting: str) -> Origin:
    """What decides the laws that a setting compares. How they are sampled has no part in it."""
    data, sampler = data_of(settings, setting), settings["sampler"]
    model = settings["models"][setting]
    if by_width := models_by_width(settings, setting):
        model = dict.fromkeys(model, "set by the width")
        model |= {
            f"model at width {width}": digest(own).hex()[:16] for width, own in by_width.items()
        }
    origin = model | {name: sampler.get(name) for name in ("layer", "out_size")}
    for name in sorted(data.keys() - {"unit"}):
        origin[f"data.{name}"] = digest(data[name]).hex()[:16]
    return origin


def mismatch(found: Origin, own: Origin) -> str | None:
    """The first way in which a result's origin is not the folder's. Either may say more."""
    for name in own:
        if name in found and found[name] != own[name]:
            if name.startswith("data."):
                return f"its {name.removeprefix('data.')} is other data"
            return f"its {name} is {found[name]}, not {own[name]}"
    return None


def _same_limit(first: Picture, second: Picture) -> bool:
    tolerance = 1e-2 * float(np.max(first.upper - first.lower))
    ends = [(first.lower, second.lower), (first.upper, second.upper)]
    return all(np.allclose(one, other, rtol=0, atol=tolerance) for one, other in ends)


def rivals(results: Sequence[Result]) -> Iterator[tuple[Cell, Cell]]:
    """Pairs of one setting's cells that show different limits, whatever their origins say."""
    by_points = collections.defaultdict(list)
    for cell, _, picture in results:
        if picture is not None:
            by_points[cell.setting, picture.x_test.tobytes()].append((cell, picture))
    for (first, reference), *others in by_points.values():
        for cell, picture in others:
            if not _same_limit(reference, picture):
                yield first, cell
                break
