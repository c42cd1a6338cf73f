"""Whatever an earlier release stored, brought to today's format as it is read.

No other module knows what those releases wrote. Nothing here writes a file.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxtp._core.reasons import Cause, Reason, Reasons, causes_of
from jaxtp._numerics.estimate import Estimate
from jaxtp.distance.gap import DISTANCES, FIRST_DISTANCES, JOINT_DISTANCES, Finding
from jaxtp.distance.held_out import SCORES
from jaxtp.distance.joint.bracket import in_order

Values: TypeAlias = dict[str, Any]  # As from JSON.
Arrays: TypeAlias = dict[str, np.ndarray]

# Marks distances whose `sinkhorn_signed` is a bound. Without it, that is the cost of transport.
BOUNDS_VERSION = {"bounds_version": 2}
_AGAIN = "Measure it again, which a sweep does with a higher num_samples."
_WAS_A_COST = Reason(
    Cause.NOT_APPLICABLE,
    f"An earlier release stored another quantity under this name. {_AGAIN}",
    remedies=("num_samples",),
)
_HAD_NO_BOUNDS = Reason(
    Cause.NOT_APPLICABLE,
    f"The first release had no bounds on the joint W₁. {_AGAIN}",
    remedies=("num_samples",),
)
# Reasons were stored as sentences alone. These words tell their kinds.
_SENTENCES = {
    "before the draws were complete": (Cause.BUDGET_SPENT, ("budget",)),
    "The budget was spent": (Cause.MISSED_RTOL, ("budget",)),
    "before log_evidence was sound": (Cause.ANNEALING_DISAGREES, ("budget",)),
    "Use method='hmc', or raise budget": (Cause.FEW_PROPOSALS, ("budget",)),
    "cannot buy enough effective proposals": (Cause.FEW_PROPOSALS, ()),
    "the chains disagree": (Cause.CHAINS_DISAGREE, ("num_warmup", "num_samples")),
    "transitions diverged": (Cause.DIVERGED, ("num_warmup",)),
    "The importance weights": (Cause.UNEVEN_WEIGHTS, ("num_samples",)),
    "draws are effective": (Cause.FEW_DRAWS, ("num_samples",)),
    "too short for R-hat": (Cause.UNJUDGED_CHAINS, ("num_samples",)),
    "Agreement cannot be judged": (Cause.UNJUDGED_CHAINS, ("num_chains",)),
    "vary so wildly": (Cause.HEAVY_TAILS, ("num_samples",)),
    "rounding biases": (Cause.ROUNDING, ()),
    "is not clear of its noise": (Cause.NOISE, ("num_samples",)),
    "Sinkhorn did not converge": (Cause.NOT_CONVERGED, ()),
    "marginals_only": (Cause.NOT_APPLICABLE, ()),
}


def _reason(text: str) -> Reason:
    for words, (code, remedies) in _SENTENCES.items():
        if words in text:
            return Reason(code, text, remedies)
    return Reason(Cause.OTHER, text)


def _reasons(texts: Iterable[str]) -> Reasons:
    return tuple(map(_reason, texts))


def _with_bounds(
    estimates: Mapping[str, Estimate | None], unresolved: Mapping[str, Reasons]
) -> tuple[dict[str, Estimate | None], dict[str, Reasons]]:
    """Each of `DISTANCES` with today's meaning, and the reasons against any figure."""
    findings = {name: Finding(estimates.get(name), unresolved.get(name, ())) for name in DISTANCES}
    if findings["sinkhorn_signed"].estimate is not None:
        findings["sinkhorn_signed"] = Finding.absent(_WAS_A_COST)
    findings = in_order(findings)
    doubted = {name: each.doubts for name, each in findings.items() if each.doubts}
    return {name: each.estimate for name, each in findings.items()}, {**unresolved, **doubted}


def _gap_header(header: Values) -> Values:
    estimates = {name: Estimate(*pair) for name, pair in header["estimates"].items()}
    against = {name: _reasons(texts) for name, texts in header["unresolved"].items()}
    distances, unresolved = _with_bounds(estimates, against)
    present = {name: each for name, each in (estimates | distances).items() if each is not None}
    problems = _reasons([*header["reasons"], *header["diagnostics"]["problems"]])
    causes = causes_of(problems, *unresolved.values())
    return header | {"estimates": present, "unresolved": unresolved, "causes": causes}


def _with_shapes(arrays: Arrays, depth: int) -> Arrays:
    """An expansion's arrays. Before any law had a shape, the changes in that were left out."""
    like = {
        "effects.mean.own_shape": "effects.log_evidence",
        "effects.shape_variance": "effects.log_evidence",
        "effects.loc_with_shape": "effects.loc_variance",
        "effects.square_with_shape": "effects.square_variance",
    }
    zeros = {}
    for layer in (f"shares.{number}" for number in range(depth)):
        zeros[f"{layer}.probed.own_shape"] = np.zeros(arrays[f"{layer}.probed.shift"].shape[:2])
        for name, other in like.items():
            zeros[f"{layer}.{name}"] = np.zeros_like(arrays[f"{layer}.{other}"])
    return zeros | arrays


def saved_result(header: Values, arrays: Arrays) -> tuple[Values, Arrays]:
    """The content of saved draws, or of a gap or an expansion."""
    if "causes" in header:
        return header, arrays
    if header["result"] == "gap":
        return _gap_header(header), arrays
    if header["result"] == "draws":
        return header | {"causes": causes_of(_reasons(header["diagnostics"]["problems"]))}, arrays
    causes = causes_of(_reasons([*header["biases"], *header["missed_rtol"]]))
    return header | {"causes": causes}, _with_shapes(arrays, header["depth"])


def saved_table(table: Values) -> Values:
    """What a saved regressor knows of its table."""
    return {"runaway": {}, "numbered": False, "labels": None} | table


def _first_verdicts(figures: Values) -> dict[str, Sequence[str]]:
    """The first release judged its distances together, and had no bounds to hold Sinkhorn to."""
    verdicts = {name: figures["reasons"] for name in FIRST_DISTANCES if figures["reasons"]}
    return verdicts | dict.fromkeys(["sinkhorn", *JOINT_DISTANCES], (_HAD_NO_BOUNDS,))


def _cell_figures(figures: Values) -> Values:
    verdicts = figures["unresolved"] if "unresolved" in figures else _first_verdicts(figures)
    estimates = {
        name: Estimate(figures[name], figures[f"{name}_se"])
        for name in DISTANCES
        if figures.get(name) is not None
    }
    against = {name: _reasons(texts) for name, texts in verdicts.items()}
    distances, unresolved = _with_bounds(estimates, against)
    figures = figures | {"reasons": _reasons(figures["reasons"]), "unresolved": unresolved}
    for name, estimate in distances.items():
        figures[name], figures[f"{name}_se"] = estimate or (None, None)
    return figures | BOUNDS_VERSION


def _without(values: Values, names: Sequence[str]) -> Values:
    return {name: values[name] for name in values if name not in names}


def _without_scores(header: Values) -> Values:
    forms = ("{}", "{}_se", "limit_{}", "{}_shift", "{}_shift_se")
    columns = [form.format(name) for name in SCORES for form in forms]
    figures = _without(header["figures"], columns)
    figures["unresolved"] = _without(figures["unresolved"], SCORES)
    origin = _without(header["origin"], ["data.x_held_out", "data.y_held_out"])
    return header | {"figures": figures, "origin": origin}


def cell(header: Values, own_origin: Values, first_effort: Values) -> Values:
    """The header of a cell's file, given its folder's origin and the effort that it began with."""
    if "causes" not in header:
        figures: Values = {"effort": first_effort} | _cell_figures(header["figures"])
        causes = causes_of(figures["reasons"], *figures["unresolved"].values())
        header = {"origin": {}} | header | {"figures": figures, "causes": causes}
    if "data.seen" in own_origin and "data.seen" not in header["origin"]:
        return _without_scores(header)  # They were partly of rows that the model had seen.
    return header


def term_origin(content: Values) -> Values:
    """That of a stored 1/n term. Held-out rows have no part in it, and may since have changed."""
    return _without(content.get("origin", {}), ["data.x_held_out", "data.y_held_out"])


def settings_to_join(stored: Values, new: Values) -> Values:
    """A folder's settings, less any held-out rows among which the `new` ones find seen rows."""

    def data(old: Values, asked: Values) -> Values:
        has_scored_seen_rows = "seen" in asked and "seen" not in old
        return _without(old, ["x_held_out", "y_held_out"]) if has_scored_seen_rows else old

    settings = stored | {"data": data(stored["data"], new["data"])}
    if "splits" in stored:
        asked = new.get("splits", {})
        splits = stored["splits"].items()
        settings["splits"] = {name: data(old, asked.get(name, {})) for name, old in splits}
    return settings


class Kept(NamedTuple):
    """The columns that a folder was begun with, though a new sweep would leave them out."""

    counters: bool = False
    constants: bool = False


def earlier_features(
    counters: tuple[str, ...], constant: tuple[str, ...]
) -> Iterator[tuple[Kept, tuple[str, ...]]]:
    """The ways in which a release took such columns for features, each with the names it took."""
    if counters:
        yield Kept(counters=True, constants=True), counters + constant
    if constant:
        yield Kept(constants=True), constant


def was_begun_with(stored: dict[str, int], earlier: dict[str, int], today: dict[str, int]) -> bool:
    """Whether a folder's splits have the `earlier` numbers of features, and not today's."""
    shared = stored.keys() & earlier.keys()
    has_earlier = all(stored[name] == earlier[name] for name in shared)
    return has_earlier and any(stored[name] != today[name] for name in shared)
