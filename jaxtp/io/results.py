"""Draws, gaps and expansions in an archive, format version 2.

It adds other likelihoods, and priors on fields, to version 1. Results that have neither are still
written in that.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxtp._core.errors import JaxtpError
from jaxtp._core.reasons import causes_of, with_causes
from jaxtp._core.trees import named_leaves
from jaxtp._numerics.estimate import Estimate
from jaxtp._numerics.running_mean import Mean
from jaxtp._version import __version__
from jaxtp.distance.gap import FIRST_DISTANCES, Gap
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.marginal.cdfs import LawSide
from jaxtp.distance.paired.tallies import Ruler, Tallies
from jaxtp.distance.reference import Frames, Reference
from jaxtp.expansion.closed_form import ClosedTerms
from jaxtp.expansion.effects import Effects, Probed
from jaxtp.expansion.layer_sums import Share
from jaxtp.expansion.paired import PairedTerms
from jaxtp.expansion.readout import LawChange
from jaxtp.expansion.results import Expansion, terms_of
from jaxtp.expansion.terms import LayerShares, Terms
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.own_shapes import DrawnLaws
from jaxtp.finite.posterior import Draws, trace_of
from jaxtp.finite.records import Batch, Record, Steps
from jaxtp.finite.run.store import Store
from jaxtp.finite.run.trace import Trace
from jaxtp.io import upgrades
from jaxtp.io.files import DamagedFileError, Header, check_version, write_archive
from jaxtp.model.laws.law import Law
from jaxtp.model.laws.scale_mixtures.atoms import Atoms, TabulatedLaw
from jaxtp.model.laws.scale_mixtures.shapes import ShapeGrid, Shapes
from jaxtp.model.laws.standard import StandardNormal
from jaxtp.model.laws.student import StandardT
from jaxtp.model.likelihoods.description import describe_likelihood, stored_likelihood
from jaxtp.model.weights import Weights

FORMAT_VERSION = 2
_OPTIONAL_ARRAYS = ("f", "kernels", "kernels_se", "probabilities", "probabilities_se")
Result: TypeAlias = Draws | Gap | Expansion
Arrays: TypeAlias = dict[str, np.ndarray]


class _Content(NamedTuple):
    """What an archive holds of a result."""

    header: Header
    arrays: Arrays


def _under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix.`, by the rest of their names."""
    start = f"{prefix}."
    return {
        name.removeprefix(start): each for name, each in arrays.items() if name.startswith(start)
    }


def _laws_content(laws: DrawnLaws) -> _Content:
    law, shapes = laws
    if type(law) is StandardNormal:
        return _Content({"name": "normal"}, {})
    if type(law) is StandardT:
        return _Content({"name": "student_t", "df": float(law.df)}, {})
    if not isinstance(law, TabulatedLaw):
        raise JaxtpError(f"Only the built-in priors' laws can be saved, got {type(law).__name__}.")
    # As arrays, since JSON has no infinity.
    own = {"atoms": law.atoms, "df": law.df, "variance": law.variance}
    arrays = {"law": own, "shapes": None if shapes is None else shapes.grid}
    return _Content({"name": "scale_mixture"}, named_leaves(arrays))


def _laws_from(values: Header, arrays: Arrays) -> DrawnLaws:
    if values["name"] == "normal":
        return DrawnLaws(StandardNormal())
    if values["name"] == "student_t":
        return DrawnLaws(StandardT(np.array(values["df"])))
    own, grid = _under("law", arrays), _under("shapes", arrays)
    law = TabulatedLaw(Atoms(**_under("atoms", own)), float(own["df"]), float(own["variance"]))
    if not grid:
        return DrawnLaws(law)
    atoms = Atoms(**_under("atoms", grid))
    shapes = ShapeGrid(grid["shapes"], atoms, grid["variances"], float(grid["base"]))
    return DrawnLaws(law, Shapes(shapes, law))


def _diagnostics_from(header: Header) -> Diagnostics:
    values = header["diagnostics"]
    return Diagnostics(**values | {"problems": with_causes(values["problems"], header["causes"])})


def _gap_content(gap: Gap) -> _Content:
    fields = vars(gap)
    header = {
        "estimates": {name: each for name, each in fields.items() if isinstance(each, Estimate)},
        "diagnostics": dataclasses.asdict(gap.diagnostics),
        **{name: fields[name] for name in ("num_samples", "reasons", "unresolved", "observed")},
        "causes": causes_of(gap.reasons, gap.diagnostics.problems, *gap.unresolved.values()),
        **upgrades.BOUNDS_VERSION,
    }
    return _Content(header, {name: a for name, a in fields.items() if isinstance(a, np.ndarray)})


def _gap_from(header: Header, arrays: Arrays) -> Gap:
    figures: Header = dict.fromkeys(FIRST_DISTANCES) | arrays
    figures |= {name: Estimate(*pair) for name, pair in header["estimates"].items()}
    causes = header["causes"]
    return Gap(
        diagnostics=_diagnostics_from(header),
        num_samples=header["num_samples"],
        reasons=with_causes(header["reasons"], causes),
        unresolved={
            name: with_causes(texts, causes) for name, texts in header["unresolved"].items()
        },
        observed={name: Estimate(*pair) for name, pair in header["observed"].items()},
        **figures,
    )


def _draws_content(draws: Draws) -> _Content:
    trace = trace_of(draws)
    laws = _laws_content(trace.laws)
    header = {
        "law": laws.header,
        "diagnostics": dataclasses.asdict(draws.diagnostics),
        "causes": causes_of(draws.diagnostics.problems),
        "log_evidence": draws.log_evidence,
        "num_chains": draws.num_chains,
        "is_limit": trace.is_limit,
    }
    if trace.likelihood is not None:
        header["likelihood"] = describe_likelihood(trace.likelihood)
    arrays = {name: vars(draws)[name] for name in ("x_test", *_OPTIONAL_ARRAYS)}
    arrays["records"] = trace.column(lambda record: record._replace(f=None, weights=None))
    arrays |= {"x": trace.x, "y": trace.y, "weights": draws.weights}
    return _Content(header, named_leaves(arrays) | laws.arrays)


def _weights_from(arrays: Arrays) -> Weights | None:
    if not arrays:
        return None
    numbers = range(len(_under("layers", arrays)) // 2)
    layers = tuple((arrays[f"layers.{n}.0"], arrays[f"layers.{n}.1"]) for n in numbers)
    return Weights(layers, arrays["log_sigma2"])


def _draws_from(header: Header, arrays: Arrays) -> Draws:
    kept, steps = _under("records", arrays), _under("records.steps", arrays)
    record = Record(
        log_evidence=kept["log_evidence"],
        loc=kept["loc"],
        scale=kept["scale"],
        noise_scale=kept["noise_scale"],
        sigma2=kept["sigma2"],
        observed=dict(_under("observed", kept)),
        steps=Steps(**steps) if steps else None,
        own_shape=kept.get("own_shape"),
        unknowns=dict(_under("unknowns", kept)) or None,
    )
    order = np.arange(len(record.sigma2))
    store = Store(Batch(record, np.zeros(len(order)), order))
    laws, is_limit = _laws_from(header["law"], arrays), header.get("is_limit", False)
    likelihood = stored_likelihood(header["likelihood"]) if "likelihood" in header else None
    trace = Trace(arrays["x"], arrays["y"], laws, store, order, likelihood, is_limit)
    return Draws(
        sigma2=kept["sigma2"],
        predictive=trace.mixture(),
        weights=_weights_from(_under("weights", arrays)),
        log_evidence=header["log_evidence"] and Estimate(*header["log_evidence"]),
        diagnostics=_diagnostics_from(header),
        num_chains=header["num_chains"],
        x_test=arrays["x_test"],
        hyperparameters=trace.hyperparameters(),
        _trace=trace,
        **{name: arrays.get(name) for name in _OPTIONAL_ARRAYS},
    )


def _terms_header(terms: Terms) -> Header:
    return {
        "depth": len(terms.drawn.shares),
        "shape": terms.shape,
        "biases": terms.biases,
        "missed_rtol": terms.drawn.missed_rtol,
        "causes": causes_of(terms.biases, terms.drawn.missed_rtol),
        "steepness": float(terms.steepness),
        "firsts": terms.drawn.firsts,
    }


def _paired_content(terms: PairedTerms) -> _Content:
    own = {"likelihood": describe_likelihood(terms.likelihood), "has_variance": terms.has_variance}
    arrays = {name: vars(terms)[name] for name in ("ruler", "limit", "changes")}
    return _Content(
        _terms_header(terms) | own, named_leaves(arrays | {"shares": terms.drawn.shares})
    )


def _expansion_content(expansion: Expansion) -> _Content:
    terms = terms_of(expansion)
    if isinstance(terms, PairedTerms):
        return _paired_content(terms)
    assert isinstance(terms, ClosedTerms)
    drawn, reference = terms.drawn, terms.reference
    assert reference.frames is not None
    laws = _laws_content(DrawnLaws(terms.frame.law, terms.frame.shapes))
    header = {
        **_terms_header(terms),
        "law": laws.header,
        "seed": terms.seed,
        "blur": reference.blur,
    }
    frames = {name: each._replace(law=None) for name, each in reference.frames._asdict().items()}
    arrays = {
        "shares": drawn.shares,
        "kernels": drawn.kernels,
        "frames": frames,
        "marginals": {"loc": reference.marginals.loc[0], "scale": reference.marginals.scale[0]},
    }
    return _Content(header, named_leaves(arrays) | laws.arrays)


def _share_from(arrays: Arrays) -> Share:
    flat = {name: each for name, each in _under("effects", arrays).items() if "." not in name}
    effects = Effects(mean=LawChange(**_under("effects.mean", arrays)), **flat)
    return Share(effects, Probed(**_under("probed", arrays)), int(arrays["blocks"]))


def _shares_from(header: Header, arrays: Arrays) -> LayerShares:
    layers, kernels = range(header["depth"]), None
    if _under("kernels", arrays):
        kernels = [
            [Mean(**_under(f"kernels.{layer}.{below}", arrays)) for below in range(layer + 1)]
            for layer in layers
        ]
    shares = [_share_from(_under(f"shares.{layer}", arrays)) for layer in layers]
    missed_rtol = with_causes(header["missed_rtol"], header["causes"])
    return LayerShares(shares, kernels, missed_rtol, tuple(header.get("firsts", ())))


def _paired_from(header: Header, arrays: Arrays) -> PairedTerms:
    layers, ruler = range(header["depth"]), _under("ruler", arrays)
    return PairedTerms(
        drawn=_shares_from(header, arrays),
        likelihood=stored_likelihood(header["likelihood"]),
        ruler=Ruler(ruler["axes"], ruler["centre"], ruler["unit"], int(ruler["reach"])),
        limit=Tallies(**_under("limit", arrays)),
        changes=[Tallies(**_under(f"changes.{layer}", arrays)) for layer in layers],
        has_variance=header["has_variance"],
        shape=tuple(header["shape"]),
        biases=with_causes(header["biases"], header["causes"]),
        steepness=header["steepness"],
    )


def _expansion_from(header: Header, arrays: Arrays) -> Expansion:
    if "likelihood" in header:
        return Expansion(_paired_from(header, arrays))
    law, shapes = _laws_from(header["law"], arrays)

    def frame(name: str) -> Frame:
        own = _under(f"frames.{name}", arrays)
        return Frame(law, own["loc"], own["axes"], own["scales"], bool(own["complete"]))

    frames = Frames(frame("exact"), frame("followed"))
    marginals = LawSide.of(Law.single(law, arrays["marginals.loc"], arrays["marginals.scale"]))
    return Expansion(
        ClosedTerms(
            drawn=_shares_from(header, arrays),
            reference=Reference(marginals, header["blur"], frames),
            frame=frames.followed._replace(shapes=shapes),
            shape=tuple(header["shape"]),
            seed=header["seed"],
            biases=with_causes(header["biases"], header["causes"]),
            steepness=header["steepness"],
        )
    )


_READERS: dict[str, Callable[[Header, Arrays], Result]] = {
    "draws": _draws_from,
    "gap": _gap_from,
    "expansion": _expansion_from,
}


def _is_new(result: Result, content: _Content) -> bool:
    """Whether version 1 cannot hold it."""
    if isinstance(result, Gap):
        return result.marginal is None or result.total_variation is not None
    return "likelihood" in content.header or bool(_under("records.unknowns", content.arrays))


def save_result(path: Path, result: object) -> None:
    """Write a `Result`, or refuse what `save` cannot write."""
    if isinstance(result, Draws):
        kind, content = "draws", _draws_content(result)
    elif isinstance(result, Gap):
        kind, content = "gap", _gap_content(result)
    elif isinstance(result, Expansion):
        kind, content = "expansion", _expansion_content(result)
    else:
        raise JaxtpError(
            "Only a Model (such as fit(...).model), a fitted estimator, Draws, a Gap or an "
            f"Expansion can be saved, got {type(result).__name__}. A sweep is saved by its `out`."
        )
    header = {
        "format_version": FORMAT_VERSION if _is_new(result, content) else 1,
        "jaxtp": __version__,
        "result": kind,
    }
    write_archive(path, header | content.header, content.arrays)


def result_from(path: Path, header: Header, arrays: Arrays) -> Result:
    """The result that was read from `path`."""
    check_version(path, header.get("format_version"), FORMAT_VERSION)
    if header["result"] not in _READERS:
        raise JaxtpError(f"{path} holds a {header['result']}, which is new. Upgrade jaxtp.")
    try:
        return _READERS[header["result"]](*upgrades.saved_result(header, arrays))
    except (KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged: it lacks {error}.") from None
