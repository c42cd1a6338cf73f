"""Plots are checked by the points, lines and bands that they draw."""

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxtp
from jaxtp.plot.distances import convergence_panels
from jaxtp.plot.fits import regression_panels
from jaxtp.sweeps.cell import Cell, Result
from jaxtp.sweeps.report.files import _difference_panels, _posterior_panels
from jaxtp.sweeps.study import Study
from tests.references import DATA, problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
MODEL, X, Y, X_TEST = problem("sine")
GRID_SWEEP = next((DATA / "sweep-v1-grid").glob("sweep-*"))
AXES_SWEEP = DATA / "sweep-v1-axes" / "results"


@pytest.fixture
def ax():
    return Figure().subplots()


def labelled(ax):
    artists = [*ax.lines, *ax.collections, *ax.containers]
    return {artist.get_label(): artist for artist in artists}


def curves(ax):
    return np.array([line.get_ydata() for line in ax.lines if line.get_label().startswith("_")])


def assert_shows_the_limit(ax, limit):
    law, shown = limit.predict(X_TEST), labelled(ax)
    np.testing.assert_allclose(shown["limit, mean"].get_xydata(), np.c_[X_TEST, law.mean])
    np.testing.assert_allclose(shown["data"].get_xydata(), np.c_[X, Y])
    outline = shown["limit, 90% interval"].get_paths()[0].vertices
    heights = [outline[outline[:, 0] == x, 1] for x in X_TEST]
    band = [[each.min() for each in heights], [each.max() for each in heights]]
    np.testing.assert_allclose(band, law.interval(0.9))


def test_a_posterior_is_the_draws_over_the_limit_in_order_of_x(key, ax):
    limit = jaxtp.condition(MODEL, X, Y)
    draws = jaxtp.sample_posterior(key, MODEL, X, Y, X_TEST[::-1], width=8, num_samples=101)
    assert jaxtp.plot.posterior(draws, limit, ax=ax, num_draws=3) is ax
    assert_shows_the_limit(ax, limit)
    np.testing.assert_array_equal(curves(ax), draws.f[[0, 50, 100], ::-1])


def test_a_process_is_drawn_with_its_own_draws(key, ax):
    limit = jaxtp.condition(MODEL, X, Y)
    jaxtp.plot.process(key, limit, X_TEST, ax=ax, num_draws=5)
    assert_shows_the_limit(ax, limit)
    np.testing.assert_array_equal(curves(ax), limit.joint(X_TEST).sample(key, 5))


def test_several_features_give_intervals_of_the_chosen_output(ax):
    model, x, y, x_test = problem("mixed_two_outputs")
    limit, key = jaxtp.condition(model, x, y), jax.random.key(1)
    jaxtp.plot.process(key, limit, x_test, ax=ax, num_draws=200, output=1)
    law, shown = limit.predict(x_test), labelled(ax)
    offsets = np.asarray(limit.joint(x_test).sample(key, 200) - law.mean)[..., 1]
    bars = [(bar.get_y(), bar.get_y() + bar.get_height()) for bar in shown["limit, 90% interval"]]
    np.testing.assert_allclose(np.transpose(bars), (np.array(law.interval(0.9)) - law.mean)[..., 1])
    np.testing.assert_allclose(shown["limit, draws, mean"].get_ydata(), offsets.mean(0))
    ends = np.array(shown["limit, draws, 90% interval"].get_segments())[..., 1]
    np.testing.assert_allclose(ends.T, np.quantile(offsets, [0.05, 0.95], axis=0))


def power_law_study(joint=False):
    results = []
    for width in (4, 64, 256, 1024):
        figures = {"method": "importance", "ess": 1000, "resolved": width > 4, "seconds": 1}
        figures["unresolved"] = (
            {"marginal": ["Noise."], "coupling": ["Noise."]} if width == 4 else {}
        )
        values = {"marginal": 2 / width, "max_marginal": 3 / width, "coupling": width**-0.5}
        if joint:
            values |= {"joint_lower": 4 / width, "joint_upper": 8 / width}
            figures["unresolved"] = {"joint_upper": ["Noise."]} if width == 4 else {}
        for name, value in (values | {"sinkhorn": 0.5, "sinkhorn_floor": 0.4}).items():
            figures |= {name: value, f"{name}_se": value / 100}
        results.append(Result(Cell("default", (width,), 0), figures, None))
    return Study({"models": {"default": {}}, "sampler": {}}, results, {})


def test_convergence_shows_each_point_its_standard_error_and_the_slope(ax):
    jaxtp.plot.convergence(power_law_study(), ax=ax, distances=["marginal", "coupling", "sinkhorn"])
    colour = labelled(ax)["marginal, slope −1.000 ± 0.011"].get_color()
    hollow, solid = (each for each in ax.containers if each.lines[0].get_color() == colour)
    assert (hollow.lines[0].get_mfc(), solid.lines[0].get_mfc()) == ("white", colour)
    np.testing.assert_allclose(hollow.lines[0].get_xydata(), [[4, 0.5]])
    widths = np.array([64, 256, 1024])
    np.testing.assert_allclose(solid.lines[0].get_xydata(), np.c_[widths, 2 / widths])
    ends = np.array(solid.lines[2][0].get_segments())[..., 1]
    np.testing.assert_allclose(ends, np.outer(2 / widths, [0.99, 1.01]))
    np.testing.assert_allclose(labelled(ax)["Sinkhorn's floor"].get_ydata(), 0.4)
    words = {"coupling, slope −0.500 ± 0.011", "Sinkhorn", "hollow marks are not resolved"}
    assert words <= {text.get_text() for text in ax.texts}
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")


def test_convergence_leads_with_the_joint_band_beside_the_papers_rate(ax):
    jaxtp.plot.convergence(power_law_study(joint=True), ax=ax)
    shown = labelled(ax)
    outline = shown["joint $W_1$"].get_paths()[0].vertices
    for width in (4, 64, 256, 1024):
        assert set(outline[outline[:, 0] == width, 1]) == {4 / width, 8 / width}
    paper = shown[r"the paper's rate, $1/\sqrt{n}$"].get_xydata()
    np.testing.assert_allclose(paper, [[4, 1 / 2], [1024, 1 / 32]])  # Through 8/64 at width 64.
    joint, rate, marginal, _ = ax.texts
    assert ax.get_legend() is None and joint.get_text().endswith(
        "slopes −1.0000 ± 0.0055 and −1.000 ± 0.011"
    )
    for text, curve in [
        (joint, lambda n: 4 / n),
        (rate, lambda n: n**-0.5),
        (marginal, lambda n: 2 / n),
    ]:
        width, height = text.get_unitless_position()
        assert height == pytest.approx(curve(width))
    hollow = [each.lines[0] for each in ax.containers if each.lines[0].get_mfc() == "white"]
    assert [line.get_xydata().tolist() for line in hollow] == [[[4, 2]]]


def test_a_reports_panels_are_titled_with_the_cells_that_they_show():
    study = jaxtp.load(GRID_SWEEP)
    panels = [ax for ax in _posterior_panels(study).axes if ax.get_visible()]
    assert panels[1].get_title() == "activation=erf prior=inverse_gamma\nwidth 64x128"
    for ax, result in zip(panels, study.results, strict=True):
        np.testing.assert_array_equal(curves(ax), result.picture.f)
    panels = [ax for ax in convergence_panels(study).axes if ax.get_visible()]
    for ax, setting in zip(panels, study.rates, strict=True):
        assert ax.get_title() == setting
        (drawn,) = (c.lines[0].get_ydata() for c in ax.containers if c.lines[0].get_marker() == "o")
        np.testing.assert_array_equal(drawn, study.pooled(setting).marginal)


def test_own_draws_go_over_the_limit_or_over_exact_draws(key, ax):
    limit, mine = jaxtp.condition(MODEL, X, Y), np.arange(24.0).reshape(3, 8)
    jaxtp.plot.posterior(mine, limit, x_test=X_TEST, ax=ax)
    assert_shows_the_limit(ax, limit)
    np.testing.assert_array_equal(curves(ax), mine)
    ax.clear()
    exact = jaxtp.sample_posterior(key, MODEL, X, Y, X_TEST, width=8, num_samples=101)
    shown = labelled(jaxtp.plot.posterior(mine, exact, ax=ax, label="mine"))
    np.testing.assert_allclose(shown["exact, mean"].get_ydata(), exact.predictive.mean)
    assert "mine" in shown
    for arguments, options, message in [
        ((mine, limit), {}, "Give x_test="),
        ((mine, exact), {"x_test": X_TEST + 1}, "same test points"),
        ((mine.T, exact), {}, r"shape \(8, 3\)"),
    ]:
        with pytest.raises(jaxtp.JaxtpError, match=message):
            jaxtp.plot.posterior(*arguments, ax=ax, **options)


@pytest.mark.slow
def test_two_sets_of_draws_stand_side_by_side_with_one_legend(key, ax):
    model, x, y, x_test = problem("mixed_two_outputs")
    limit = jaxtp.condition(model, x, y)
    f = limit.joint(x_test).sample(key, 20)
    for name in ("red", "blue"):
        jaxtp.plot.posterior(f, limit, x_test=x_test, ax=ax, color=name, label=name)
    red, blue = (labelled(ax)[f"{name}, mean"] for name in ("red", "blue"))
    assert blue.get_color() == "blue" and (blue.get_xdata() > red.get_xdata()).all()
    names = ax.get_legend_handles_labels()[1]
    assert len(names) == len(set(names)) == 6


def marks(ax):
    return [each.lines[0].get_xydata() for each in ax.containers]


def test_settings_share_one_set_of_axes(ax):
    study = jaxtp.load(AXES_SWEEP)
    names, table = list(study.rates), study.table
    jaxtp.plot.convergence(study, ax=ax, setting=names, distances="coupling", against="rows/width")
    np.testing.assert_allclose(
        np.vstack(marks(ax)), np.c_[table.rows / table.width, table.coupling]
    )
    assert len({labelled(ax)[name].get_color() for name in names}) == 2
    ax.clear()
    jaxtp.plot.convergence(study, ax=ax, against="depth/width", color="red", label="mine")
    np.testing.assert_allclose(marks(ax)[0], np.c_[2 / table.width, table.marginal][:2])
    assert labelled(ax)["mine"].get_color() == "red" and ax.get_ylabel().endswith("marginal")
    jaxtp.plot.convergence(study, ax=ax, against="depth/width", distances="coupling", label="other")
    assert ax.get_ylabel() == "$W_1$ to the infinite-width limit"
    with pytest.raises(jaxtp.JaxtpError, match="a result of sweep or load, got DataFrame"):
        jaxtp.plot.convergence(table, ax=ax)
    for options, message in [
        ({"distances": ["margin"]}, "Did you mean 'marginal'"),
        ({"against": "rows"}, "rows/width"),
        ({"setting": names, "color": "red"}, "for one setting"),
    ]:
        with pytest.raises(jaxtp.JaxtpError, match=message):
            jaxtp.plot.convergence(study, ax=ax, **options)
    first, second = convergence_panels(study).axes
    assert (first.get_xlim(), first.get_ylim()) == (second.get_xlim(), second.get_ylim())


def test_scores_are_drawn_beside_the_limits_or_as_shifts(ax):
    study = jaxtp.load(AXES_SWEEP)
    table = study.table
    jaxtp.plot.scores(study, "rmse", ax=ax)
    np.testing.assert_allclose(np.vstack(marks(ax)), table[["width", "rmse"]])
    levels = {line.get_ydata()[0] for line in ax.lines if list(line.get_xdata()) == [0, 1]}
    assert levels == set(table.limit_rmse)
    ax.clear()
    jaxtp.plot.scores(study, ax=ax, shift=True)
    ends = np.vstack([each.lines[2][0].get_segments() for each in ax.containers])[..., 1]
    np.testing.assert_allclose(ends[:, 1], table.nll_shift + table.nll_shift_se, atol=1e-5)
    with pytest.raises(jaxtp.JaxtpError, match="Run it with held_out"):
        jaxtp.plot.scores(jaxtp.load(GRID_SWEEP), ax=ax)


def test_a_report_shows_where_each_width_differs_from_the_limit():
    study = jaxtp.load(AXES_SWEEP)
    panels = np.reshape(_difference_panels(study).axes, (2, 3))
    for column, name in [(1, "mean_shift"), (2, "std_shift")]:
        drawn = [each[:, 1] for ax in panels[:, column] for each in marks(ax)]
        np.testing.assert_array_equal(drawn, [r.figures["shifts"][name] for r in study.results])


def test_a_fit_shows_its_predictions_and_ranks_its_features():
    y = np.array([1.0, 2.0, 4.0])
    loo = {"mean": y + 0.5, "lower": y - 1, "upper": y + 3}
    left, right = regression_panels(
        y, loo, np.array([0.7, 0.1, 0.2]), ["a", "b", "$c$"], "price"
    ).axes
    np.testing.assert_array_equal(left.lines[-1].get_xydata(), np.c_[y, y + 0.5])
    ends = np.array(left.collections[0].get_segments())[..., 1]
    np.testing.assert_array_equal(ends, np.c_[y - 1, y + 3])
    assert [label.get_text() for label in right.get_yticklabels()] == ["b", r"\$c\$", "a"]
    assert [bar.get_width() for bar in right.patches] == [0.1, 0.2, 0.7]
