import numpy as np
import pytest

import jaxtp
from jaxtp.distance.rates import Curve, fit_rate, fit_sinkhorn_rate, solve_for_width

WIDTHS = 2 ** np.arange(13)


def curve(values, noise=0.03, seed=0):
    scatter = np.exp(noise * np.random.default_rng(seed).normal(size=len(values)))
    return Curve(WIDTHS[: len(values)], values * scatter, noise * values)


def test_intervals_cover_the_slope_and_the_width():
    slopes = widths = 0
    for seed in range(200):
        points = curve(0.5 / WIDTHS, seed=seed)
        rate = fit_rate(points)
        slopes += rate.slope is not None and rate.low < -1 < rate.high
        if rate.slope is not None:
            answer = solve_for_width(points, rate, 1e-5)
            widths += answer.low < 50_000 < answer.high and answer.extrapolated
    assert min(slopes, widths) >= 180


def test_narrow_widths_are_left_out_of_the_slope_but_still_answer_for_themselves():
    points = curve(0.5 / (WIDTHS + 3.0))
    rate = fit_rate(points)
    assert (
        rate.widths[0] >= 16
        and rate.widths[-1] == 4096
        and rate.slope == pytest.approx(-1, abs=0.04)
    )
    answer = solve_for_width(points, rate, 0.06)
    assert answer.low <= 6 <= answer.high and not answer.extrapolated


def test_no_slope_without_grounds():
    assert "needs 3" in fit_rate(curve(1 / WIDTHS[:2])).reason
    assert "too narrow" in fit_rate(curve(1 / WIDTHS[:4])).reason
    assert "not yet on a line" in fit_rate(curve(np.exp(-WIDTHS[:7] / 16))).reason
    assert "floor" in fit_sinkhorn_rate(curve(0.4 + 1 / WIDTHS), np.full(13, 0.4)).reason
    short = curve(1 / WIDTHS[:2])
    assert solve_for_width(short, fit_rate(short), 5.0).width == 1
    with pytest.raises(jaxtp.JaxtpError, match="no slope"):
        solve_for_width(short, fit_rate(short), 1e-3)
