import pytest

from tests.calibration import misfit_score, simulate, uniformity

SLOW = pytest.mark.slow


# A chain amplifies rounding, so its draws differ between machines. On few data sets, that alone
# moves the p-value twentyfold.
@pytest.mark.parametrize(
    ("method", "count"),
    [
        pytest.param("importance", 50, marks=SLOW),
        pytest.param("hmc", 200, marks=SLOW),
        pytest.param("gibbs", 200, marks=SLOW),
    ],
)
def test_simulation_based_calibration(method, count):
    found = simulate(method, count, num_samples=60)
    assert uniformity(found.ranks) > 0.005
    assert abs(misfit_score(found)) < 3.5


@pytest.mark.slow
@pytest.mark.parametrize("noise_factor", [1 / 1.2, 1.0, 1.2])
def test_calibration_notices_a_fifth_too_much_or_too_little_noise(noise_factor):
    found = simulate("importance", 150, 50, noise_factor, width=32, repeats=3)
    assert (abs(misfit_score(found)) > 3.5) == (noise_factor != 1)
