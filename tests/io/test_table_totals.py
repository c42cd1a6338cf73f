"""Rows that sum up a table are left out, and rows of data never are."""

import numpy as np
import pandas as pd
import pytest

from jaxtp import JaxtpError
from jaxtp.io.tables import read_dataset, read_table

RANDOM = np.random.default_rng(0)
NUMBERS = pd.DataFrame(
    {
        "a": RANDOM.uniform(1, 9, 30).round(2),
        "b": RANDOM.normal(size=30).round(3),
        "y": RANDOM.integers(10, 99, 30),
    }
)
CSV = NUMBERS.set_axis([f"s{i}" for i in range(30)]).to_csv(index_label="id")


def row(label, values, digits=9):
    return ",".join([label, *(str(round(value, digits)) for value in values)]) + "\n"


SUMS = row("", NUMBERS.sum())
ENDINGS = {
    "a blank line": "\n" + SUMS,
    "a blank row": ",,,\n" + SUMS,
    "no mark": SUMS,
    "a label": "Total" + SUMS,
    "a longer label": "GRAND TOTAL:" + SUMS,
    "another language": "Yhteensä" + SUMS,
    "a label on the right": SUMS.replace("\n", ",Total\n"),
    "a label for a number": f",Total,,{NUMBERS.y.sum()}\n",
    "one sum": f"Sum,,,{NUMBERS.y.sum()}\n",
    "rounded sums": row("Total", NUMBERS.sum(), digits=0),
    "rounded sums apart": "\n" + row("", NUMBERS.sum(), digits=0),
    "sums of hidden digits": row("Total", NUMBERS.sum() * 1.002),
    "a sum among means": row("Total", [*NUMBERS.mean()[:2], NUMBERS.y.sum()]),
    "sums that miss the last rows": "\n" + row("Total", NUMBERS[:-2].sum()),
    "means called a total": row("Total", NUMBERS.mean()),
    "the margin of a pivot table": row("All", NUMBERS.mean()),
    "a rule above": "-----\nTotal" + SUMS,
    "a note below": "Total" + SUMS + "\nSource: the lab\n",
    "means": row("Average", NUMBERS.mean(), digits=1),
    "means apart": "\n" + row("", NUMBERS.mean(), digits=3),
    "means and sums": row("Mean", NUMBERS.mean()) + "Total" + SUMS,
    "sums and means apart": "\n" + SUMS + row("", NUMBERS.mean()),
    "several": NUMBERS.agg(["min", "max", "median", "mean"]).to_csv(header=False)
    + row("Std. dev.", NUMBERS.std(ddof=0))
    + row("N", NUMBERS.count()),
}


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "table.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("marks", [",.", ";,"])
def test_totals_are_left_out(write, capsys, ending, marks):
    text = (CSV + ENDINGS[ending]).translate(str.maketrans(",.", marks))
    data = read_dataset(write(text), "y", ["a", "b"])
    np.testing.assert_array_equal(np.column_stack([data.x, data.y]), NUMBERS)
    assert "sums up the rows above" in capsys.readouterr().err


@pytest.mark.parametrize("label", ["Total", 30])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_totals_below_a_counter(tmp_path, label, suffix):
    frame, path = NUMBERS.copy(), tmp_path / f"table{suffix}"
    frame.loc[label] = frame.sum()
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path)
    data = read_dataset(path, "y")
    np.testing.assert_array_equal(np.column_stack([data.x, data.y]), NUMBERS)


@pytest.mark.parametrize("ending", ["a label", "a blank line"])
def test_totals_are_not_predicted(write, ending):
    inputs = read_table(write(CSV + ENDINGS[ending]), ["a"]).numbers(["a"], None, False)
    np.testing.assert_array_equal(inputs, NUMBERS[["a"]])


def test_data_below_totals_are_not_lost(write):
    groups = CSV + "Subtotal" + SUMS + CSV.partition("\n")[2] + row("Total", 2 * NUMBERS.sum())
    for text in (groups, CSV + "\n" + SUMS + "s30,1.5,0.2,40\n"):
        with pytest.raises(JaxtpError, match=r"sums up the rows above it, but row 3\d does not"):
            read_dataset(write(text), "y", ["a", "b"])


DATA = {
    "a firm named Total": CSV + "Total,8.5,0.3,420\n",
    "a person named Max": CSV + "\nMax,4.5,0.3,42\n",
    "a group of one": CSV + "\ns30,4.5,0.3,42\n",
    "Sweden": "id,a,b,y\nAT,1,1,52\nPL,0,0,18\nPT,1,0,25\nCZ,0,1,27\nFI,1,0,50\nSE,0,0,55\n",
    "Max says yes": "id,a,b,y\nAnn,1,1,52\nBo,0,0,18\nCy,1,0,25\nDi,0,1,27\nMax,1,1,40\n",
    "counting": "id,a,b,y\np,1,2,3\nq,2,4,6\nr,3,6,9\n",
    "doubling": "id,a,b,y\n" + "".join(row("s", [2**n, 2**n, 2.01**n]) for n in range(12)),
    "a centre point": "id,a,b,y\np,-1,-1,3\nq,1,-1,5\nr,-1,1,7\ns,1,1,9\nt,0,0,6\n",
    "a rating": "id,a,b,y\nGood,5,4,5\nAverage,3,3,3\nPoor,1,2,1\nAverage,3,3,3\n",
    "double spacing": "id,a,b,y\n\np,1,1,3\n\nq,3,1,5\n\nr,1,3,7\n\ns,3,3,9\n\nt,2,2,6\n",
}


@pytest.mark.parametrize("name", DATA)
def test_data_that_look_like_totals_stay(write, name):
    data = read_dataset(write(DATA[name]), "y", ["a", "b"])
    assert len(data.y) == len(DATA[name].split()) - 1


@pytest.mark.parametrize("label", ["s", "Total"])
def test_no_random_row_is_dropped(write, label):
    random = np.random.default_rng(1)
    for _ in range(10):
        for rows in (random.normal(size=(6, 2)).round(1), random.integers(1, 6, (6, 2))):
            text = "".join(row("s", each) for each in rows[:-1]) + "\n" + row(label, rows[-1])
            assert len(read_dataset(write("id,a,y\n" + text), "y", ["a"]).y) == 6


def test_no_row_is_dropped_for_a_few_of_many_columns(write):
    frame = pd.DataFrame(np.random.default_rng(2).poisson(0.7, (6, 600))).add_prefix("x")
    lines = frame.to_csv(index=False).splitlines(keepends=True)
    assert len(read_dataset(write("".join([*lines[:-1], "\n", lines[-1]])), "x0").y) == 6
