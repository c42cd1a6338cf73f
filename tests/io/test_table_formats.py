"""Compressed files, workbooks and Parquet, and that every way of writing a table reads back."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxtp import JaxtpError
from jaxtp.io.tables import read_dataset, read_table

# As text, column a would be ambiguous.
FRAME = pd.DataFrame({"a": [1.125, 950, 2.375], "y": [1, 2, 3]})
SUFFIXES = [".csv.gz", ".CSV.GZ", ".bz2", ".xz", ".zip", ".tar.gz", ".xlsx", ".parquet"]


def save(frame, path, index=False, **options):
    if path.suffix == ".xlsx":
        frame.to_excel(path, index=index, **options)
    elif path.suffix == ".parquet":
        frame.to_parquet(path, index=index)
    else:
        frame.to_csv(path, index=index, **options)
    return path


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_formats(tmp_path, suffix):
    data = read_dataset(save(FRAME, tmp_path / f"table{suffix}"), "y")
    np.testing.assert_array_equal(np.column_stack([data.x, data.y]), FRAME)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_damaged_and_mislabelled_files(tmp_path, suffix):
    path = save(FRAME, tmp_path / f"table{suffix}")
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"a,y\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(JaxtpError, match=r"cannot be read as a .* file"):
            read_dataset(path, "y")
    (tmp_path / "table.csv").write_bytes(whole)
    with pytest.raises(JaxtpError, match="not a text table"):
        read_dataset(tmp_path / "table.csv", "y")


@pytest.mark.parametrize(
    ("suffix", "modules", "extra"),
    [(".xlsx", ["openpyxl"], "excel"), (".parquet", ["pyarrow", "fastparquet"], "parquet")],
)
def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch, suffix, modules, extra):
    path = save(FRAME, tmp_path / f"table{suffix}")
    for module in modules:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(JaxtpError, match=rf"pip install 'jaxtp\[{extra}\]'"):
        read_dataset(path, "y")


def test_a_workbook_with_a_cover_and_a_title(tmp_path, capsys):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["y"]}).to_excel(book, sheet_name="Cover", index=False)
        frame = FRAME.assign(y=[1, None, 3])
        frame.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["B2"] = "Results, 2024"
    with pytest.raises(JaxtpError, match="row 6, column 'y': the cell is empty"):
        read_dataset(path, "y")
    assert "only 'Data' is read" in capsys.readouterr().err
    data = read_dataset(path, "y", decimal=",", drop_incomplete=True)
    assert data.x.tolist() == [[1.125], [2.375]]


def test_parquet_keeps_its_names_and_values(tmp_path):
    frame = pd.DataFrame({"2019": np.float32([0.1, 0.7]), "2020": [0.1 + 0.2, 5e-324]}, [9, 4])
    path = save(frame, tmp_path / "table.parquet", index=True)
    data = read_dataset(path, "2020")
    np.testing.assert_array_equal(np.column_stack([data.x, data.y]), frame)
    save(frame.rename_axis("age"), path, index=True)
    assert read_table(path, ["age"]).numbers(["age"], None, False).age.tolist() == [9, 4]


# Workbooks hold 15 digits.
VALUES = st.floats(-1e12, 1e12, allow_subnormal=False).map(lambda value: float(f"{value:.12g}"))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(VALUES, VALUES, VALUES), min_size=1, max_size=5),
    suffix=st.sampled_from([".csv", ".txt", ".csv.gz", ".zip", ".xlsx", ".parquet"]),
    separator=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    header=st.sampled_from(["names", "none", "comment"]),
    index=st.sampled_from([None, "index", "Unnamed: 0"]),
)
def test_a_table_reads_back_equal(
    tmp_path_factory, rows, suffix, separator, decimal, encoding, header, index
):
    names = ["größe", "°C", "y"]
    # The first row shows the decimal mark, which 1,234 alone would leave in doubt.
    frame = pd.DataFrame([(0.5, 0.25, 1.5), *rows], columns=names)
    options = {}
    if suffix not in (".xlsx", ".parquet"):
        options = {"sep": separator, "decimal": decimal, "encoding": encoding}
    written = frame
    if header == "none" and suffix != ".parquet":
        names, options["header"] = ["1", "2", "3"], False
    elif header == "comment" and options:
        options |= {"header": ["#größe", "°C", "y"]}
    elif index:
        written = frame.reset_index(names=index)
    path = save(written, tmp_path_factory.getbasetemp() / f"written{suffix}", **options)
    data = read_dataset(path, names[-1])
    np.testing.assert_array_equal(np.column_stack([data.x, data.y]), frame)
    assert data.features == tuple(names[:-1])


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_from_a_mac(tmp_path, kind):
    folder = tmp_path / "packed"
    for hidden in ("__MACOSX/data/._table.csv", "data/._table.csv", "data/.DS_Store"):
        (folder / hidden).parent.mkdir(parents=True, exist_ok=True)
        (folder / hidden).write_bytes(b"\0\5\x16\7")
    save(FRAME, folder / "data" / "table.csv")
    data = read_dataset(Path(shutil.make_archive(tmp_path / "one", kind, folder)), "y")
    np.testing.assert_array_equal(np.column_stack([data.x, data.y]), FRAME)
    save(FRAME, folder / "other.csv")
    with pytest.raises(JaxtpError, match="must hold one file, but it holds 2"):
        read_dataset(Path(shutil.make_archive(tmp_path / "two", kind, folder)), "y")
