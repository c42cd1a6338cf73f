"""Where a table starts and ends, and which of its columns are features."""

import io

import numpy as np
import pandas as pd
import pytest

from jaxtp import JaxtpError
from jaxtp.io.tables import read_dataset, read_table

FRAME = pd.DataFrame({"a": [0.5, 1.25, 7.0, 3.5], "b": [5.0, 3, 2, 8], "y": [2.5, 5, 1.5, 9]})
ROWS = FRAME.to_csv(index=False, header=False)
CSV = "a,b,y\n" + ROWS


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "table.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write


def assert_whole(data, features=("a", "b")):
    np.testing.assert_array_equal(np.column_stack([data.x, data.y]), FRAME)
    assert data.features == features


def savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, FRAME, **options)
    return text.getvalue()


@pytest.mark.parametrize("target", ["5", "3", "2.5", "5.0"])
def test_a_row_of_numbers_is_no_header(write, target):
    with pytest.raises(JaxtpError, match=r"Unknown column.*a, b, y"):
        read_dataset(write("a,b,y\n0.5,5,2.5\n1,3,5.0\n7,2,1\n"), target)


@pytest.mark.parametrize("index", [False, True])
def test_the_numbered_header_of_pandas(write, index):
    text = FRAME.set_axis(range(3), axis=1).to_csv(index=index)
    assert_whole(read_dataset(write(text), "2"), ("0", "1"))


@pytest.mark.parametrize("names", [("a", "2019", "2020"), ("t", "2", "1")])
def test_a_header_with_some_numbers(write, names):
    assert_whole(read_dataset(write(",".join(names) + "\n" + ROWS), names[2]), names[:2])


def test_numbers_as_names_beside_a_column_of_labels(write):
    data = read_dataset(write("land,2019,2020\nPeru,1,2\nChad,3,4\n"), "2020", ["2019"])
    assert data.y.tolist() == [2, 4]


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace(",", "\t"),
        "  " + ROWS.replace(",", "    "),
        ROWS.replace(",", " \t"),
        ROWS.replace(",", ";").replace(".", ","),
        ROWS.replace(",", " ").replace(".", ","),
        "Table 3\n\n" + ROWS,
        savetxt(),
        savetxt(delimiter=","),
        savetxt(header="made on a Monday"),
        savetxt(header="run 3 results"),
    ],
)
def test_a_table_without_a_header(write, text):
    path = write(text)
    assert_whole(read_dataset(path, "3"), ("1", "2"))
    inputs = read_table(path, ["2", "1"]).numbers(["2", "1"], None, False)
    np.testing.assert_array_equal(inputs, FRAME[["b", "a"]])


@pytest.mark.parametrize("first", ["", "NA", "?", "nan", "#N/A"])
def test_an_incomplete_first_row_is_data(write, first):
    path = write(f"{first},3,1\n{ROWS}")
    with pytest.raises(JaxtpError, match="row 1, column '1'"):
        read_dataset(path, "3")
    assert_whole(read_dataset(path, "3", drop_incomplete=True), ("1", "2"))


def test_a_labelled_first_row_is_data(write):
    assert read_dataset(write("M,3,2\nF,4,5\nM,6,7\n"), "3", ["2"]).y.tolist() == [2, 5, 7]


@pytest.mark.parametrize(
    "options",
    [
        {"header": "a b y"},
        {"header": "a b y", "comments": "#"},
        {"header": "a, b, y"},
        {"header": "a,b,y", "delimiter": ","},
        {"header": "a b y", "delimiter": ","},
        {"header": "a\tb\ty", "delimiter": "\t"},
        {"header": "y in metres\nrun 3 of 12\n\na b y\n(all rounded to two places)"},
        {"header": "a b y", "footer": "4 rows"},
        {"header": "a,b,y", "delimiter": ",", "footer": "the end, at last"},
    ],
)
def test_a_comment_as_the_header(write, options):
    assert_whole(read_dataset(write(savetxt(**options)), "y"))


@pytest.mark.parametrize("header", ["a y", "values of a and y"])
def test_a_comment_that_does_not_fit_is_no_header(write, header):
    with pytest.raises(JaxtpError, match="Choose from: 1, 2, 3"):
        read_dataset(write(savetxt(header=header)), "y")


@pytest.mark.parametrize("name", ["#", "# of rooms"])
def test_a_name_that_starts_with_a_hash(write, name):
    assert_whole(read_dataset(write(f"{name},b,y\n{ROWS}"), "y"), (name, "b"))


def test_a_stored_name_with_a_hash_finds_its_column(write):
    table = read_table(write(savetxt(header="a,b,y", delimiter=",")), ["# a"])
    assert table.numbers(["# a"], None, False)["# a"].tolist() == FRAME.a.tolist()


def test_a_label_with_a_hash_is_no_comment(write):
    assert read_dataset(write("id,a,y\n#1,1,2\n# 2,3,4\n"), "y", ["a"]).y.tolist() == [2, 4]


SECOND_TABLES = {
    "describe": FRAME.describe().to_csv(),
    "describe with a label": FRAME.describe().to_csv(index_label="statistic"),
    "describe without names": FRAME.describe().to_csv(header=False),
    "describe as text": FRAME.describe().to_string(),
    "describe with a title": "Summary\n" + FRAME.describe().to_csv(),
    "describe of a column": FRAME.y.describe().to_csv(),
    "describe turned": FRAME.describe().T.to_csv(),
    "means": FRAME.agg(["mean", "std"]).to_csv(),
    "wider": "id,a,b,y\n1,2,3,4\n",
}


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("name", SECOND_TABLES)
def test_only_the_first_table_is_read(write, capsys, name, gap):
    assert_whole(read_dataset(write(CSV + gap + SECOND_TABLES[name]), "y"))
    assert "is not read" in capsys.readouterr().err


def test_a_header_of_the_same_shape_needs_a_blank_line_to_end_the_table(write):
    assert_whole(read_dataset(write(f"{CSV}\np,q,r\n1,2,3\n"), "y"))
    for second in ("p,q,r\n1,2,3\n", CSV, f"\n{CSV}"):  # Those may be joined files.
        with pytest.raises(JaxtpError, match="is not a number"):
            read_dataset(write(CSV + second), "y")


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("drop", [False, True])
def test_a_summary_is_never_data(write, separator, drop):
    text = FRAME.to_csv(sep=separator, index_label="index") + FRAME.describe().to_csv(sep=separator)
    assert_whole(read_dataset(write(text), "y", drop_incomplete=drop))
    summary = FRAME.set_axis(range(3), axis=1).describe().to_csv(sep=separator)
    path = write(savetxt(delimiter=separator) + summary)
    assert_whole(read_dataset(path, "3", drop_incomplete=drop), ("1", "2"))


def test_a_summary_lends_no_names(write):
    with pytest.raises(JaxtpError, match="no rows of data below row 5"):
        read_dataset(write(ROWS + FRAME.describe().to_csv()), "y", ["a"])


@pytest.mark.parametrize("row", ["a,b,y", "Batch two", "n/a,n/a,n/a", "s7,to,do", "s7,,failed"])
def test_rows_below_an_incomplete_one_are_kept(write, row):
    assert len(read_dataset(write(f"{CSV}{row}\n{ROWS}"), "y", drop_incomplete=True).y) == 8


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "Unnamed: 0.1", "index", "Index", "level_0"])
@pytest.mark.parametrize("index", [[0, 1, 2, 3], [501, 502, 503, 504], [2, 5, 6, 19], [3, 0, 2, 1]])
def test_a_row_counter_is_left_out(write, capsys, name, index):
    data = read_dataset(write(FRAME.set_axis(index).to_csv(index_label=name)), "y")
    assert_whole(data)
    assert data.left_out == (name,)
    assert "counts the rows" in capsys.readouterr().err


@pytest.mark.parametrize("index", [[1.33, 1.5, 1.41, 2.4], [3, 7, 3, 1], [104, 98, 121, 110]])
def test_a_measurement_named_index_stays(write, index):
    data = read_dataset(write(FRAME.set_axis(index).to_csv(index_label="index")), "y")
    assert data.features == ("index", "a", "b")


def test_a_counter_can_be_kept(write):
    path = write(FRAME.reset_index().to_csv())
    assert read_dataset(path, "y").left_out == ("", "index")
    assert read_dataset(path, "y", ["index", "a"]).features == ("index", "a")
    assert read_dataset(path, "y", keep_counters=True).features == ("index", "a", "b")


@pytest.mark.parametrize("separator", ["\t", "|", " ", ";"])
def test_points_that_may_group_thousands(write, separator):
    path = write("a,y\n1.200,1\n950,2\n2.400,3\n".replace(",", separator))
    with pytest.raises(JaxtpError, match=r"Row 2.*could be 1.2 or 1200.*--decimal"):
        read_dataset(path, "y")
    assert read_dataset(path, "y", decimal=",").x.ravel().tolist() == [1200, 950, 2400]
    assert read_dataset(path, "y", decimal=".").x.ravel().tolist() == [1.2, 950, 2.4]


@pytest.mark.parametrize(
    "rows", ["1.200\t1\n950.000\t2", "1.200\t1\n950\t2\n0.125\t3", "1.200\t1.5\n950\t2"]
)
def test_points_that_are_plainly_decimal(write, rows):
    assert read_dataset(write("a\ty\n" + rows), "y").x[:2, 0].tolist() == [1.2, 950]


def test_rows_are_named_by_their_line(write):
    path = write('Title\n\nnote,a,y\n"two\nlines",1,2\n\nok,x,3\n')
    with pytest.raises(JaxtpError, match="row 7, column 'a'"):
        read_dataset(path, "y", ["a"])


def test_a_header_of_numbers_is_known_by_the_names_asked_for(write):
    path = write("400,500,600\n" + ROWS)
    with pytest.raises(JaxtpError, match="Choose from: 1, 2, 3"):
        read_dataset(path, "600")
    assert_whole(read_dataset(path, "600", ["400", "500"]), ("400", "500"))
    assert_whole(read_dataset(write(FRAME.set_axis([1, 2, 3], axis=1).to_csv()), "3"), ("1", "2"))
    table = read_table(write("2,1\n0.5,7\n"), ["1", "2"], from_header=True)
    assert table.numbers(["1", "2"], None, False).to_numpy().tolist() == [[7, 0.5]]


@pytest.mark.parametrize("text", [f"3,<0.1,7\n{ROWS}", f"{ROWS}\n3,failed,no\n{ROWS}"])
def test_a_row_with_a_bad_cell_is_no_header(write, text):
    with pytest.raises(JaxtpError, match="is not a number"):
        read_dataset(write(text), "3")


def test_a_summary_without_labels_or_above_the_data(write):
    path = write(CSV + FRAME.describe().to_csv(index=False))
    assert_whole(read_dataset(path, "y", drop_incomplete=True))
    with pytest.raises(JaxtpError, match="no rows of data below row 1"):
        read_dataset(write(FRAME.describe().to_csv() + CSV), "y", ["a", "b"])


def test_a_remark_with_as_many_words_does_not_replace_the_header(write):
    assert_whole(read_dataset(write(f"# note on y\n{CSV}"), "y"))


def test_a_row_that_is_commented_out_is_no_data(write):
    assert len(read_dataset(write(f"{CSV}# 9,999,999\n"), "y", ["b"]).y) == 4


@pytest.mark.parametrize(
    "labels", [["1", "2", "3", "4"], ["7", "3", "3.1", "12"], ["Fiat 128", "Volvo", "Ford", "Saab"]]
)
@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
def test_the_row_names_of_r(write, capsys, labels, separator):
    rows = [f'"{label}",{row}' for label, row in zip(labels, ROWS.splitlines(), strict=True)]
    path = write("\n".join(['"a","b","y"', *rows]).replace(",", separator))
    np.testing.assert_array_equal(pd.read_csv(path, sep=separator), FRAME)
    assert_whole(read_dataset(path, "y"))
    assert "Column 1" in capsys.readouterr().err


def test_row_names_without_quotes_or_below_an_empty_name(write):
    named = FRAME.set_axis(["p", "q", "r", "s"])
    assert_whole(read_dataset(write(named.to_csv(sep="\t", index_label=False)), "y"))
    assert_whole(read_dataset(write(named.to_string()), "y"))
    assert_whole(read_dataset(write(named.to_csv()), "y"))


@pytest.mark.parametrize(
    "text",
    [
        "id,a,y\n1,2,5,7\n2,3,1,9\n",  # A decimal comma.
        "a b y\n0.5 2 5 7\n1.5 3 1 9\n",  # A name is missing, since R numbers no row 0.5.
        "id\ta\ty\t\n1\t2\t5\t7\n2\t3\t1\t9\n",  # The last column has no name.
        '"id","a","y",""\n"1","2","5","7"\n"2","3","1","9"\n',
    ],
)
def test_other_short_headers_do_not_shift_the_columns(write, text):
    with pytest.raises(JaxtpError, match="row 2 has 4 cells"):
        read_dataset(write(text), "y")


@pytest.mark.parametrize("units", ["m    kg", "   s", "1    kg", "deg C  m / s  kg"])
def test_units_between_spaces_are_an_incomplete_row(write, units):
    path = write(f"a b y\n{units}\n{ROWS.replace(',', ' ')}")
    with pytest.raises(JaxtpError, match=r"row 2 has \d cells.*--drop-incomplete"):
        read_dataset(path, "y")
    assert_whole(read_dataset(path, "y", drop_incomplete=True))


PREAMBLES = [
    "% plot y\n",
    "% length, mass, yield\n% in SI units\n",
    "%%MatrixMarket matrix array\n% 4 3\n",
    "@relation mixes\n@attribute a numeric\n@attribute b numeric\n@attribute y numeric\n@data\n",
    "@attribute y numeric\n",
    "@attribute a {0,1,2}\n" * 150,
    "// made by hand\n// not checked\n",
    "! not checked\n",
]


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("preamble", PREAMBLES, ids=range(len(PREAMBLES)))
def test_a_preamble_is_no_header(write, capsys, preamble, separator):
    path = write(preamble + ROWS.replace(",", separator))
    assert_whole(read_dataset(path, "3"), ("1", "2"))
    with pytest.raises(JaxtpError, match="Choose from: 1, 2, 3"):
        read_dataset(path, "y")
    said = capsys.readouterr().err
    assert said.count("go by number") == 2 and "The header" not in said


@pytest.mark.parametrize(("name", "separator"), [("% fat", ","), ("%fat", " "), ("@time", ";")])
def test_a_name_that_starts_like_a_comment(write, name, separator):
    text = f"% a note\n{name},b,y\n{ROWS}".replace(",", separator)
    assert_whole(read_dataset(write(text), "y"), (name, "b"))
