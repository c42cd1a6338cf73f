"""A table past a limit is refused before its cells are parsed."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from jaxtp import JaxtpError
from jaxtp.io.tables import read_dataset

TALL = b"a,y\n" + b"1,2\n" * 1_000_000
WIDE = (b"1," * 999_999 + b"1\n") * 5


@pytest.fixture
def unparsed(monkeypatch):
    def fail(*arguments, **keywords):
        pytest.fail("The table was parsed.")

    for name in ("DataFrame", "read_excel", "read_parquet"):
        monkeypatch.setattr(pd, name, fail)


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".zip"])
@pytest.mark.parametrize(
    ("content", "limit"), [(TALL, "500,000 rows"), (WIDE, "20,000 columns")], ids=["tall", "wide"]
)
def test_text(tmp_path, unparsed, suffix, content, limit):
    path = tmp_path / f"table{suffix}"
    if suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("table.csv", content)
    else:
        path.write_bytes(gzip.compress(content, 1) if suffix == ".csv.gz" else content)
    with pytest.raises(JaxtpError, match=f"past the limit of {limit}"):
        read_dataset(path, "y")


def test_a_workbook(tmp_path, unparsed):
    rows = b"<row><c><v>1</v></c></row>" * 1_000_000
    with zipfile.ZipFile(tmp_path / "table.xlsx", "w") as book:
        book.writestr("xl/worksheets/sheet1.xml", b"<sheetData>" + rows + b"</sheetData>")
    with pytest.raises(JaxtpError, match="past the limit of 500,000 rows"):
        read_dataset(tmp_path / "table.xlsx", "y")


def test_parquet(tmp_path, request):
    pd.DataFrame(np.ones((1_000_000, 2)), columns=["a", "y"]).to_parquet(tmp_path / "t.parquet")
    request.getfixturevalue("unparsed")
    with pytest.raises(JaxtpError, match="past the limit of 500,000 rows"):
        read_dataset(tmp_path / "t.parquet", "y")


def test_blank_rows_do_not_count(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxtp._core.options.limits.MAX_TABLE_ROWS", 2)
    (tmp_path / "table.csv").write_bytes(b"a,y\n1,2\n3,5\n" + b",,\r\n" * 1000)
    assert read_dataset(tmp_path / "table.csv", "y").y.tolist() == [2, 5]


def test_a_command_may_take_fewer_rows(tmp_path):
    (tmp_path / "table.csv").write_bytes(b"a,y\n1,2\n3,5\n4,4\n")
    with pytest.raises(JaxtpError, match="is 3, past the limit of 2"):
        read_dataset(tmp_path / "table.csv", "y", most_rows=2)
