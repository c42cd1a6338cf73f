"""A sweep's joint figures and scores, as its report and its fits give them."""

import jaxtp
from jaxtp.sweeps.cell import Cell, Result
from jaxtp.sweeps.study import Study
from tests.commands import report_of
from tests.references import DATA

STORED = DATA / "sweep-v1-axes" / "results"


def test_the_cost_that_an_earlier_release_stored_is_neither_shown_nor_fitted():
    study = jaxtp.load(STORED)
    assert study.table.sinkhorn_signed.isna().all() and study.table.joint_upper.notna().all()
    assert not study.table.sinkhorn_signed_resolved.any()
    assert all("not measured" in rates["sinkhorn_signed"].reason for rates in study.rates.values())
    assert "An earlier release stored another quantity" in report_of(study)


def test_the_first_releases_sinkhorn_is_not_resolved_above_the_coupling():
    widest = jaxtp.load(DATA / "sweep-v1").table.iloc[-1]
    assert widest.resolved and widest.sinkhorn > widest.coupling and not widest.sinkhorn_resolved


def test_the_width_that_is_enough_is_never_below_the_one_that_is_needed():
    results = []
    for width, ratio in [(64, 1.1), (256, 1.05), (1024, 1.0)]:  # The two lines cross at the end.
        figures = {"resolved": True, "unresolved": {}}
        for name, value in {"joint_lower": 1 / width, "joint_upper": ratio / width}.items():
            figures |= {name: value, f"{name}_se": value / 50}
        results.append(Result(Cell("default", (width,), 0), figures, None))
    study = Study({"models": {"default": {}}, "sampler": {}}, results, {})
    needed, enough = (study.width_for(1e-5, distance=f"joint_{end}") for end in ("lower", "upper"))
    assert enough.width >= needed.width >= 10**5


def test_a_log_evidence_keeps_its_decimals():
    study = jaxtp.load(STORED)
    for result in study.results:
        result.figures.update(
            log_evidence=-12345.678, log_evidence_se=0.02, limit_log_evidence=-12344.4321
        )
    report = report_of(Study(study.settings, study.results, {}))
    assert "-12345.678" in report and "-12344.4321" in report
