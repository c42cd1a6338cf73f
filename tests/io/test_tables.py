import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxtp
from jaxtp.io.tables import read_dataset, to_csv
from jaxtp.io.text import decode

CLEAN = "größe,fly ash,price\n1.5,-2,1250.5\n0.25,3,980\n4,0.001,35000\n"
COMMAS = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN.encode(),
    "semicolons and decimal commas": COMMAS.encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "bars": CLEAN.replace(",", " | ").encode(),
    "spaces": CLEAN.replace("fly ash", "fly_ash").replace(",", "   ").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": COMMAS.replace("\n", "\r\n").encode("cp1252"),
    "dos": CLEAN.encode("cp1252") + b"\x1a",
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",,\n").encode(),
    "title": ("Price,,\nExported 2024, by the lab\n\n" + CLEAN).encode(),
    "sep line": ("sep=;\n" + COMMAS).encode(),
    "header": CLEAN.replace("fly ash,price", " Fly  Ash , PRICE ").encode(),
    "thousands": CLEAN.replace("1250.5", '"1,250.5"').replace("35000", '"35,000"').encode(),
    "european thousands": COMMAS.replace("1250", "1.250").replace("35000", "35\u00a0000").encode(),
    "spellings": CLEAN.replace("-2", "−2")
    .replace("0.001", "1E-3")
    .replace("0.25", "+.25")
    .encode(),
}


def read(tmp_path, content, target="price", **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset(path, target, **options)


@pytest.mark.parametrize("name", VARIANTS)
def test_files_as_people_save_them(tmp_path, name):
    data = read(tmp_path, VARIANTS[name])
    np.testing.assert_array_equal(data.x, [[1.5, -2], [0.25, 3], [4, 0.001]])
    np.testing.assert_array_equal(data.y, [1250.5, 980, 35000])
    assert data.features[0] == "größe"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,price\n1,2\n\n,3\n", "row 4, column 'a': the cell is empty.*--drop-incomplete"),
        ("a,price\n1,2\n3,n/a\n", "row 3, column 'price': 'n/a' is not a number"),
        ("a,price\n1,2\n3,inf\n", "'inf' is not a number"),
        ("id,a,price\nx,1,2\ny,3,4\n", "column 'id'.*--features"),
        ("a;price\n1,234;2\n5;3\n", "could be 1234 or 1.234.*--decimal"),
        ("a;price\n1.234;2\n5;3\n", "could be 1.234 or 1234"),
        ("a;price\n1,5;2\n2.5;3\n", "mixes decimal marks"),
        ('a,price\n1.234,"1,5"\n2.345,3\n', "could be 1.234 or 1234"),
        ("a b price\n1 2 3\n1 3\n", "row 3 has 2 cells"),
        ("a,price\n1,2\n1,5,3\n", "row 3 has 3 cells"),
        ("a,a,price\n1,2,3\n", "2 columns named 'a'"),
        (",a,price\n0.5,1,2\n", "column 1 has values but no name"),
        ("a,prize\n1,2\n", "Did you mean 'prize'"),
        ("1,2\n3,4\n", "Choose from: 1, 2"),
        ('a,price\n1,"2\n3,4\n5,6\n', "Row 2.*quote"),
        ("a,price\n", "no rows"),
        ("", "empty"),
        (b"PK\x03\x04\x00\x00\x81\x8d" + bytes(range(256)), "not a text table"),
    ],
)
def test_doubts_are_named(tmp_path, content, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        read(tmp_path, content)


ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]
NAMES = ["°C", "µm", "größe", "prix €", "Å", "x²", "“q”", "año", "a", "price"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    names=st.lists(st.sampled_from(NAMES), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t|"),
    rows=st.integers(1, 300),
    encoding=st.sampled_from(ENCODINGS),
)
def test_names_survive_every_encoding(tmp_path_factory, names, separator, rows, encoding):
    body = [[f"{row / 7:.3f}"] * len(names) for row in range(rows)]
    text = "\r\n".join(separator.join(cells) for cells in [names, *body])
    path = tmp_path_factory.getbasetemp() / "encoded.csv"
    path.write_bytes(text.encode(encoding))
    assert decode(path.read_bytes()) == text


def test_the_ways_out(tmp_path, capsys):
    content = "id;a;price\nx;1,234;2\ny;;3\nz;5;4\n"
    data = read(tmp_path, content, features=["A"], decimal=",", drop_incomplete=True)
    assert data.x.tolist() == [[1.234], [5]] and data.y.tolist() == [2, 4]
    assert "Dropped 1 incomplete rows" in capsys.readouterr().err


def test_columns_that_are_not_chosen_still_decide_the_decimal_mark(tmp_path):
    data = read(tmp_path, "a\tb\tprice\n950\t0,5\t1\n1.200\t1,5\t2\n", features=["a"])
    assert data.x.tolist() == [[950], [1200]]


def test_text_stays_text():
    frame = pd.DataFrame(
        {"=name": ["=1+1", "@x", "-2+3", "-2.5e-03", "007", 'a,"b"\nc'], "n": -1.5}
    )
    back = pd.read_csv(io.StringIO(to_csv(frame)), dtype=str)
    assert back["'=name"].tolist() == ["'=1+1", "'@x", "'-2+3", "-2.5e-03", "007", 'a,"b"\nc']
    assert set(back["n"]) == {"-1.5"}


@pytest.mark.parametrize("content", ["größe\n1".encode("cp1252") + b"\x81", b"a\x90\n1\n"])
def test_no_detector_has_a_say(monkeypatch, content):
    answers = set()
    for guess in (None, "koi8-r", "cp437"):  # Without chardet, and with two versions of it.
        monkeypatch.setattr("bs4.dammit._chardet_dammit", lambda markup, guess=guess: guess)
        answers.add(decode(content))
    assert answers == {content.decode("latin-1")}


@pytest.mark.parametrize("ending", ["°", "€", "x\0"])
def test_the_last_bytes_have_no_say(ending):
    assert decode(f"größe,µm\n1,{ending}".encode()) == f"größe,µm\n1,{ending}"
