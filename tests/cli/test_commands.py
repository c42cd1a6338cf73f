import io

import numpy as np
import pandas as pd
import pytest

import jaxtp
from tests.commands import run
from tests.references import DATA


@pytest.mark.slow
def test_sweep_resume_and_report(tmp_path):
    arguments = "sweep", "--widths", "32,64,128", "--num-samples", 1000, "--seed", 7
    listed = run(*arguments, "--dry-run", cwd=tmp_path).stdout
    assert "3 cells" in listed and listed.count("time about") == 3
    assert not list(tmp_path.iterdir())
    first = run(*arguments, cwd=tmp_path)
    answer, table, *_ = (part.splitlines() for part in first.stdout.split("\n\n"))
    assert len(answer) == 5 and "marginal W₁: -" in answer[1] and "within 0.01" in answer[2]
    assert table[0].split() == ["width", "joint_lower", "joint_upper", "marginal"]
    assert "\x1b" not in first.stderr + first.stdout and "Warning" not in first.stderr
    assert "3 of 3 cells are done" in run(*arguments, cwd=tmp_path).stderr
    (folder,) = tmp_path.iterdir()
    (folder / "results.csv").unlink()
    assert run("report", folder).stdout == first.stdout
    details = run("report", folder, "--details").stdout
    for words in ("reached its floor", "sufficient, not necessary", "Sampling agrees"):
        assert words in details and words not in first.stdout
    assert pd.read_csv(folder / "results.csv").seed.tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep --widths 4,x", "--widths must be numbers"),
        ("sweep --widths 0", "width must be a whole number of at least 1"),
        ("sweep --activation rleu", "Did you mean 'relu'"),
        ("sweep --data missing.csv --target y", "missing.csv: No such file"),
        ("sweep --device tpu", "no tpu"),
        ("sweep --shard 2/2", "count from 0"),
        ("expand --rtol 0", "rtol must be finite and positive"),
        ("expand --widths 8x8x8", "there are 2 hidden layers"),
        ("expand --rows 10", "no effect without --data"),
        ("report .", "not a sweep's folder"),
        ("fit a.csv --target y --out a.csv", "would replace"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, arguments, message):
    error = run(*arguments.split(), cwd=tmp_path, status=1).stderr
    assert message in error.splitlines()[-1] and error.count("Error") == 1
    assert not list(tmp_path.iterdir())


def test_failed_cells_give_a_non_zero_exit(tmp_path):
    result = run("sweep", "--widths", "4,8", "--out", tmp_path, status=1, JAXTP_MEMORY_GB="0.0001")
    assert "2 cells failed" in result.stderr and "Failed at widths 4, 8" in result.stdout


@pytest.mark.slow
def test_fit_and_predict_without_scikit_learn(tmp_path):
    (tmp_path / "sklearn.py").write_text("raise ImportError")  # Found first, in the working folder.
    fit = "fit", DATA / "surface.csv", "--target", "Y", "--out", "model", "--plot", "fit.png"
    report = run(*fit, "--activation", "erf", "--depth", 1, cwd=tmp_path).stdout
    assert "90% coverage" in report and "x3" in report and (tmp_path / "fit.png").exists()

    (tmp_path / "new.csv").write_text("X3;note;x2;x1\n0,5;=1+1;-0,25;0\n0;b;0;0,75\n")
    result = pd.read_csv(io.StringIO(run("predict", "model", "new.csv", cwd=tmp_path).stdout))
    expected = jaxtp.load(tmp_path / "model").summarise([[0, -0.25, 0.5], [0.75, 0, 0]])
    for name in ("mean", "std", "lower", "upper"):
        np.testing.assert_allclose(result[name], expected[name])
    assert result.note.tolist() == ["'=1+1", "b"]
    assert "40 training rows" in run("sweep", "--model", "model", "--dry-run", cwd=tmp_path).stderr

    # All but the test rows, unless fewer fit.
    expand = "expand", "--model", "model", "--rtol", 0.2, "--tolerance", 1e-4
    result = run(*expand, "--widths", 1, "--test-rows", 2, cwd=tmp_path)
    assert "46 training rows" in result.stderr and "Warning" not in result.stderr
    for words in ("evidence", "too narrow", "Marginals within 0.0001 of the limit: width"):
        assert words in result.stdout
    assert "26 training rows" in run(*expand, cwd=tmp_path, JAXTP_MEMORY_GB="0.0005").stderr
