"""One table, saved in many ways."""

import csv
import gzip
import io
import unicodedata
import zipfile
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from captum_gefa.datasets.table_files.cells import number
from shapley_bench.datasets import grids, load, tables

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = pd.DataFrame(
    {
        "Age": [20 + 7 * i % 31 for i in range(12)],
        "Größe": [1.5, -0.25, np.nan, 1234.75, *np.arange(8) / 4],
        "City": ["Zürich", "São Paulo", "Paris, TX"] * 4,
        "Member": [True, False, False] * 4,
        "Outcome": ["yes", "no"] * 6,
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
HEAD, _, BODY = TEXT.partition("\n")
SEMICOLONS = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")
ROWS = [list(CLEAN), *CLEAN.astype(object).where(CLEAN.notna(), None).to_numpy().tolist()]


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def assert_clean(dataset, names=None):
    wanted = load(CLEAN)
    for ours, theirs in ((dataset.train, wanted.train), (dataset.test, wanted.test)):
        frame = wanted.frame(theirs.x)
        assert_frame_equal(dataset.frame(ours.x), frame.set_axis(names or list(frame), axis=1))
        assert ours.y.tolist() == theirs.y.tolist()
    assert dataset.class_names == ["no", "yes"]


WAYS = {
    "plain": TEXT,
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old mac": TEXT.replace("\n", "\r"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without a mark": TEXT.encode("utf-16-le"),
    "utf-32": TEXT.encode("utf-32"),
    "gzip": gzip.compress(TEXT.encode(), mtime=0),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1234,75", "1.234,75"),
    "thousands commas": TEXT.replace("1234.75", '"$1,234.75"'),
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.to_csv(index=False, sep="\t", decimal=","),
    "pipes": CLEAN.to_csv(index=False, sep="|"),
    "spaces": CLEAN.to_csv(index=False, sep=" ", na_rep="NA"),
    "all quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "padded": TEXT.replace(",", ", ").replace(",  TX", ", TX"),
    "question marks": CLEAN.to_csv(index=False, na_rep="?"),
    "upper-case truth": TEXT.replace("True", "TRUE").replace("False", "FALSE"),
    "blank rows": "\n\n" + TEXT.replace("\n", "\n,,,,\n \n"),
    "blank columns": "".join(f",{line},,\n" for line in TEXT.splitlines()),
    "titles": "Members, by city\nExported:,2024-01-31\nRows:,12\n\n" + TEXT,
    "padded title": "Members;;;;\n;;;;\n" + SEMICOLONS,
    "comments": f"# made by hand\n{HEAD}\n# first\n{BODY}",
    "groups above": "Person,,Place,,\n" + TEXT,
    "numbered above": ",X1,X2,X3,Y\n" + TEXT,
    "code fence": f"```csv\n{TEXT}```\n",
    "decomposed accents": unicodedata.normalize("NFD", TEXT),
    "as NumPy names columns": "# " + CLEAN.to_csv(index=False, sep=" ", na_rep="nan"),
    "units below": f"{HEAD}\nyears,m,,,\n{BODY}",
    "dashes below": f"{HEAD}\n-,-,,,\n---,---,---,---,---\n{BODY}",
    "header repeated": TEXT.replace("\n27,", f"\n{HEAD}\n27,"),
    "workbook": workbook(data=ROWS),
    "workbook with a title": workbook(data=[["Members"], [], *([None, *row] for row in ROWS)]),
    "workbook with notes": workbook(about=[["Read me"], ["Soon"]], hidden=ROWS[:8], data=ROWS),
    "numbers as text": workbook(data=[[c if c is None else str(c) for c in row] for row in ROWS]),
    "parquet": CLEAN.set_axis(range(5, 17)).to_parquet(),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_file_reads_like_the_clean_table_whatever_its_extension(tmp_path, way):
    assert_clean(load(saved(tmp_path, WAYS[way], "Table.CSV"), target=" OUTCOME"))


def test_a_clean_file_keeps_the_fingerprint_of_the_first_release(tmp_path):
    # The name of the type of text, which is hashed too, differs between pandas 2 and 3.
    dataset = load(saved(tmp_path, TEXT), drop="City")
    assert dataset.fingerprint() == "75d719996008bff1d47f437c43ddfff4"


WARNED = {
    "read as cp1252": TEXT.encode("cp1252"),
    "'Unnamed: 0'.* left out": CLEAN.to_csv(),
    "Unnamed: 0.* left out": CLEAN.to_csv(index_label=False),
    "'MemberId'.* left out": CLEAN.assign(MemberId=np.arange(12) * 7).to_csv(index=False),
    "'ID'.* left out": CLEAN.assign(ID=np.arange(12) * 7.0).to_csv(index=False),
    "line 14 .'Total'.": TEXT + "Total,1240,,,\n",
    "line 15 .'Source": TEXT + "\nSource: the register\n",
    r"columns \[7\] have no name": workbook(data=[*ROWS[:3], [*ROWS[3], None, "check"], *ROWS[4:]]),
    "1 rows have no 'Outcome'": TEXT + "30,1.0,Zürich,True,\n",
}


@pytest.mark.parametrize("warning", WARNED)
def test_what_is_guessed_or_left_out_is_said(tmp_path, warning):
    with pytest.warns(UserWarning, match=warning):
        assert_clean(load(saved(tmp_path, WARNED[warning])))


def test_no_header(tmp_path):
    with pytest.warns(UserWarning, match="last column, 'x5'"):
        assert_clean(load(saved(tmp_path, "Members\n" + BODY)), ["x1", "x2", "x3", "x4"])


def test_names_that_are_numbers_or_repeat(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((9, 4)))
    dataset = load(saved(tmp_path, frame.to_csv(index=False)), target=-1)
    assert (dataset.feature_names, dataset.class_names) == (["0", "1", "2"], None)
    assert len(dataset.train + dataset.validation + dataset.test) == 9
    path = saved(tmp_path, TEXT.replace("Größe", "Age").replace("City", "Age.1"))
    assert_clean(load(path), ["Age", "Age.2", "Age.1", "Member"])


def test_a_table_of_categories_alone(tmp_path):
    body = "".join(f"{'ab'[i % 2]},{'cde'[i % 3]},{'no' if i < 5 else 'yes'}\n" for i in range(12))
    named = load(saved(tmp_path, "Survey\nshape,colour,class\n" + body))
    bare = load(saved(tmp_path, body), target=2)
    assert named.feature_names == ["shape", "colour"]
    assert named.train.x.tolist() == bare.train.x.tolist()


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Москва", "Санкт-Петербург", "Нижний Новгород"]),
        ("cp932", ["東京都のお客さま", "大阪府のお客さま", "北海道のお客さま"]),
    ],
)
def test_other_code_pages(tmp_path, encoding, names):
    text = CLEAN.drop(columns="Größe").assign(City=names * 4).to_csv(index=False)
    with pytest.warns(UserWarning, match="set encoding="):
        dataset = load(saved(tmp_path, text.encode(encoding)))
    assert set(dataset.frame(dataset.train.x).City) == set(names)


AMBIGUOUS = {
    "decimal": ("a;y\n" + "1.234;0\n2.500;1\n" * 5, {"decimal": ","}, {1234, 2500}),
    "header=1 or header=2": ("a,y\nsize,kind\n" + "3,p\n4,q\n" * 5, {"header": 1}, {3, 4}),
    "header=False": ("3,r\n" + "3,p\n4,q\n" * 5, {"header": False, "target": 1}, {3, 4}),
    "separator": ("a~y\n" + "3~p\n4~q\n" * 5, {"separator": "~"}, {3, 4}),
    "';' parts the cells": ("3,p;q\n4,p;q\n4,r;s\n" * 5, {"separator": ",", "target": 1}, {3, 4}),
    "target": ("class,y\n" + "3,p\n4,q\n" * 5, {"target": "y"}, {3, 4}),
    "sheet": (workbook(a=ROWS, b=[["a", "y"], *[[3, 0], [4, 1]] * 5]), {"sheet": "B"}, {3, 4}),
}


@pytest.mark.parametrize("option", AMBIGUOUS)
def test_ambiguity_names_the_option_that_settles_it(tmp_path, option):
    content, options, values = AMBIGUOUS[option]
    with pytest.raises(ValueError, match=option):
        load(path := saved(tmp_path, content))
    assert set(load(path, **options).train.x[:, 0].tolist()) == values


def altered(book):
    """With one digit changed, and the old checksum."""
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    return out.getvalue().replace(b"1234.75", b"9234.75")


REFUSED = {
    "sheet1.xml is damaged": altered(WAYS["workbook"]),
    "is empty": "\n \n",
    "no rows of data": HEAD,
    "splitting needs 5": "a,y\n5,p\n3,q\n4,p\n",
    "line 5: column 'Größe' holds 'about 1' among numbers": TEXT.replace("1234.75", "about 1"),
    "line 5 has 6 cells": TEXT.replace("1234.75", "1234,75"),
    "line 14: a quotation mark": TEXT + '1,"2,Bern,True,no\n1,2,Bern,True,no\n',
    "'Größe' holds inf": TEXT.replace("1234.75", "inf"),
    "1 distinct values": TEXT.replace("yes", "no"),
    "not a CSV, TSV": "<html><table>",
    "NUL bytes|not a CSV": bytes(range(256)),
    "not a workbook that can be read": WAYS["workbook"][:900],
    "Parquet file that is cut": WAYS["parquet"][:900],
    "cut short or damaged": WAYS["gzip"][:90],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, message):
    with pytest.raises(ValueError, match=message):
        load(saved(tmp_path, REFUSED[message]))


def test_merged_cells_dates_and_a_stray_cell_far_away(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in [["day", "class"], *([date(2024, 1, 1 + i), "ab"[i // 5]] for i in range(10))]:
        sheet.append(row)
    sheet.merge_cells("B2:B6")
    book.save(path := tmp_path / "a.xlsx")
    dataset = load(path)
    whole = dataset.train + dataset.validation + dataset.test
    assert sorted(dataset.frame(whole.x[whole.y == 0]).day.dt.day) == [1, 2, 3, 4, 5]
    sheet["XFD1000000"] = "x"
    book.save(path)
    with pytest.raises(ValueError, match="Cell limit"):
        load(path)


def column(tmp_path, cells, suffix="csv"):
    """These cells after loading, in their order."""
    rows = [["a", "y"], *([cell, i + 0.5] for i, cell in enumerate(cells))]
    text = "".join(f"{a},{y}\n" for a, y in rows)
    dataset = load(saved(tmp_path, text if suffix == "csv" else workbook(data=rows)))
    whole = dataset.train + dataset.validation + dataset.test
    return dataset.frame(whole.x[whole.y.argsort()]).a


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("word", ["NA", "Na", "Nan", "Null", "None"])
def test_a_word_that_looks_missing_stays_text(tmp_path, word, suffix):
    assert column(tmp_path, [word, "DE", "US"] * 3, suffix).tolist() == [word, "DE", "US"] * 3
    assert column(tmp_path, [word, "1", "2"] * 3, suffix).isna().tolist() == [1, 0, 0] * 3


def test_a_class_called_na_is_kept_and_said(tmp_path):
    with pytest.warns(UserWarning, match="'NA' is taken as a class"):
        dataset = load(saved(tmp_path, TEXT.replace("yes", "NA")))
    assert dataset.class_names == ["NA", "no"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("pair", [("$3", "€4"), ("3 EUR", "(£4)"), ("12%", "15"), ("$3", "4%")])
def test_two_currencies_or_units_are_not_one_number(tmp_path, pair, suffix):
    with pytest.raises(ValueError, match=r"line \d+: column 'a' holds .* one currency or unit"):
        column(tmp_path, pair * 4, suffix)


def test_one_currency_or_unit_is_a_number(tmp_path):
    assert column(tmp_path, ["$3", "4", "-$5"] * 2).tolist() == [3, 4, -5] * 2
    assert column(tmp_path, ["50%", "0", "(25%)"] * 2).tolist() == [0.5, 0, -0.25] * 2


@pytest.mark.parametrize("other", ["NEW YORK", "New\xa0York", "New York."])
def test_two_spellings_of_a_category_are_said(tmp_path, other):
    with pytest.warns(UserWarning, match="in 'a' are taken as two categories"):
        assert column(tmp_path, ["New York", "Bern"] * 4 + [other]).nunique() == 3


def test_years_in_the_first_row_are_not_taken_for_data(tmp_path):
    text = "land,2019,2020,2021\n" + "".join(f"L{i},{i}.5,{i * i},{i % 2}\n" for i in range(9))
    with pytest.raises(ValueError, match="header=1 or header=False"):
        load(saved(tmp_path, text))


def test_drop_and_task(tmp_path):
    path = saved(tmp_path, CLEAN.to_csv(index_label="id").replace("1234.75", "about 1"))
    with pytest.warns(UserWarning, match=r"'id'. look like ids, but stay"):
        dataset = load(path, drop=["größe", 3], target="age", task="regression", name="mine")
    assert (dataset.name, dataset.feature_names) == ("mine", ["id", "Member", "Outcome"])
    assert dataset.class_names is None
    assert set(dataset.train.y.tolist()) <= set(CLEAN.Age)
    with pytest.raises(ValueError, match=r"no 'price', only 'id', 'Age'"):
        load(path, target="price")


def test_one_column_of_prose_is_a_text_set(tmp_path):
    texts = [f'"Review {i}" was, they say, fine' for i in range(30)]
    lines = (f"{text}\t{i % 2}\n" for i, text in enumerate(texts))
    dataset = load(saved(tmp_path, "sentence\tlabel\n" + "".join(lines)))
    assert dataset.kind == "text"
    assert [texts.index(text) % 2 for text in dataset.test.x] == dataset.test.y.tolist()


@pytest.mark.parametrize(
    ("way", "message"),
    [("plain", "MiB"), ("gzip", "MiB"), ("workbook", "stray cells"), ("parquet", "cells are read")],
)
def test_limits_of_size(tmp_path, monkeypatch, way, message):
    monkeypatch.setattr(grids, "LARGEST", len(WAYS[way]) - (way == "plain"))
    monkeypatch.setattr(grids, "MOST_CELLS", 50)
    monkeypatch.setattr(tables, "MOST_CELLS", 50)
    with pytest.raises(ValueError, match=message):
        load(saved(tmp_path, WAYS[way]))


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *[("1 234.5", 1234.5), ("1'234", 1234), ("12,34,567", 1234567), ("(4.5)", -4.5)],
        *[("\u22123", -3), ("3-", -3), ("7.3%", 0.073), ("-$2", -2), ("\uff11\uff12", 12)],
        *[("1,23", None), ("1_000", None), ("1.2.3", None), ("2024-01-31", None), ("$", None)],
    ],
)
def test_spellings_of_numbers(cell, value):
    assert number(cell, ".") == value


@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**18), 10**18))
def test_any_number_survives_either_decimal_mark(value):
    assert number(repr(value), ".") == number(repr(value).replace(".", ","), ",") == value
