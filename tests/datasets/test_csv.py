"""CSV files as people save them, against the frame that they were made from."""

import gzip

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from captum_gefa import explain_dataset, read_dataset
from captum_gefa.datasets import csv_source
from shap_adapters import to_explanation
from tests.datasets.helpers import assert_same, explained, run, shards, values

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TABLE = pd.DataFrame(
    {
        "Key": [f"{i:03d}" for i in range(12)],
        "Age": [20 + 7 * i % 31 for i in range(12)],
        "Größe": [1.5, -0.25, np.nan, 1234.75, *np.arange(8) / 4],
        "City": ["Zürich", "São Paulo", "Paris, TX"] * 4,
        "Member": [True, False, False] * 4,
    }
)
X = TABLE.drop(columns="Key")
TEXT = TABLE.to_csv(index=False, lineterminator="\n")
HEAD, _, BODY = TEXT.partition("\n")
OPTIONS = {"baselines": X[:1], "id_column": "Key"}


def model(rows):
    return rows.Age + rows["Größe"].fillna(9) + rows.City.str.len() * 10 + rows.Member * 100


def saved(folder, content, name="rows.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return explained(model, TABLE, tmp_path_factory.mktemp("clean"), **OPTIONS)


WAYS = {
    "gzip, utf-16, tabs": gzip.compress(TABLE.to_csv(index=False, sep="\t").encode("utf-16")),
    "windows, no-break spaces": "\ufeff" + TEXT.replace("\n", "\r\n").replace(" ", "\xa0"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "upper case": HEAD.upper() + "\n" + BODY.replace("True", "TRUE"),
    "titles and blanks": "Members\nExported:,today\n\n" + TEXT.replace("\n", "\n,,,,\n\n"),
    "two headers": ",X1,X2,X3,X4\n" + TEXT.replace("\n005", f"\n{HEAD}\n005"),
    "other order, and more": TABLE.iloc[:, ::-1].assign(note="x").to_csv(),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_file_reads_like_its_frame(way, clean, tmp_path):
    lines = explained(model, path := saved(tmp_path, WAYS[way]), tmp_path / "out", **OPTIONS)
    assert_same(lines, clean)
    assert list(lines) == list(clean)
    assert lines.id.tolist() == TABLE.Key.tolist()
    shown = to_explanation(read_dataset(tmp_path / "out", path, ids=["003"]))
    assert shown.data.tolist() == [[41, 1234.75, "Zürich", 1]]


def test_dtypes_hold_for_the_whole_file(tmp_path, monkeypatch):
    for name, size in {"LOOKAHEAD": 8, "_HEAD": 8, "_TAIL": 2}.items():
        monkeypatch.setattr(csv_source, name, size)
    rows = [f"{i},{i},{i},{i % 2 == 0},{i if i < 20 else 'many'}" for i in range(39)]
    path = saved(tmp_path, "\n".join(["whole,gap,half,flag,word", *rows, "39,,39.5,,x"]))
    source, frame = csv_source.CsvSource(path, csv_source.Wanted()), pd.read_csv(path)
    for start in range(0, 40, 5):
        assert_frame_equal(
            source.read(start, start + 5).data, frame[start:][:5].reset_index(drop=True)
        )
        source.release(start + 5)
        assert len(source._held) <= 1


def test_cells_reach_the_model_as_it_learned_them(tmp_path):
    text = "job,zip,land,size,day\n" + "".join(
        f" {job},0{i},{'NA' if i % 2 else 'DE'},{'SML'[i % 3]},2024-01-0{i + 1}\n"
        for i, job in enumerate(["cook", "vet", "cook", "pilot", "vet", "cook"])
    )
    types = {"zip": str, "size": pd.CategoricalDtype(list("SML"))}
    frame = pd.read_csv(path := saved(tmp_path, text), dtype=types, keep_default_na=False)
    frame["day"] = pd.to_datetime(frame.day)

    def fussy(rows):
        lengths = rows.job.str.len() + rows.zip.str.len() + (rows.land == "NA")
        return lengths + 10 * rows["size"].cat.codes + rows.day.dt.day

    lines = explained(fussy, path, tmp_path / "out", background=frame[:2])
    assert lines.output.tolist() == fussy(frame).tolist()
    shown = to_explanation(read_dataset(tmp_path / "out", path))
    assert shown.data[3].tolist() == ["pilot", "03", "NA", "S", "2024-01-04"]


def test_bad_lines_are_bad_rows_with_their_ids_and_can_be_mended(clean, tmp_path):
    spoilt = TEXT.replace("1234.75", "1234,75").replace("005,24", "005,old")[:-12]
    with pytest.warns(UserWarning, match="3 of 12 rows"):
        bad = run(model, saved(tmp_path, spoilt), tmp_path / "out", **OPTIONS).bad_rows()
    assert (bad.row.tolist(), bad.id.tolist()) == ([3, 5, 11], ["003", "005", "011"])
    causes = ["line 5: it has 6 cells", "line 7: column 'Age' holds 'old'", "line 13: it has 4"]
    assert all(cause in error for cause, error in zip(causes, bad.error, strict=True))
    assert run(model, saved(tmp_path, TEXT), tmp_path / "out", **OPTIONS).n_resumed == 9
    assert_same(pd.read_parquet(tmp_path / "out"), clean)


def test_a_total_is_no_row_and_a_job_goes_on(clean, tmp_path):
    path = saved(tmp_path, TEXT + "Total,420,,,\n")
    for n_resumed in (0, 7):
        with pytest.warns(UserWarning, match="line 14 .'Total'"):
            report = run(model, path, tmp_path / "out", shard_size=5, **OPTIONS)
        assert_same(pd.read_parquet(tmp_path / "out"), clean)
        assert report.n_resumed == n_resumed
        shards(tmp_path / "out")[1].unlink()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (HEAD, {}, "no rows"),
        (BODY, {}, "no line of it names the columns"),
        (TEXT.replace("Age", "Years"), {}, "no column 'Age', only .'Key', 'Years'"),
        (TEXT.replace("Member", "Age"), {}, "more than one column 'Age'"),
        (TEXT.replace("Zürich", "ZÜRICH"), {}, "line 2: column 'City' .* knows 'Zürich'"),
        (TEXT.replace("True", "yes").replace("False", "no"), {}, "'yes', and the model takes num"),
        (TEXT.replace("1234.75", '"12,75"'), {}, "line 5: .* set decimal="),
        (TEXT.replace("1234.75", "12%"), {}, "one currency or unit"),
        (TEXT, {"id_column": "Age", "columns": ["AGE"]}, "id_column: 'Age'"),
        (TEXT, {"id_column": "Name"}, "id_column: .* no column 'Name'"),
        (TEXT.encode("cp1252"), {"encoding": "utf-8"}, "set encoding="),
        (gzip.compress(TEXT.encode())[:-20], {}, "cut short"),
        (b"PK\x03\x04", {}, "workbook"),
    ],
    ids=lambda own: own if isinstance(own, str) and 0 < len(own) < 50 else "",
)
def test_a_file_that_would_be_misread_is_refused(content, options, message, tmp_path):
    calls = []
    with pytest.raises(ValueError, match=message):
        run(calls.append, saved(tmp_path, content), tmp_path / "out", **OPTIONS | options)
    assert not calls


@pytest.mark.parametrize(
    ("text", "option", "sums"),
    [
        ("a;b\n1.234;1\n2.500;2\n", {"decimal": ","}, [1235, 2502]),
        ("a~b\n1~1\n2~2\n", {"separator": "~"}, [2, 4]),
    ],
)
def test_the_option_that_a_message_names_settles_it(text, option, sums, tmp_path):
    arguments = (lambda rows: rows.a + rows.b, path := saved(tmp_path, text), tmp_path / "out")
    with pytest.raises(ValueError, match=f"{next(iter(option))}="):
        run(*arguments)
    assert values(explained(*arguments, **option)).sum(1).tolist() == pytest.approx(sums)
    assert to_explanation(read_dataset(tmp_path / "out", path)).data.sum(1).tolist() == sums


def test_one_column_of_texts(tmp_path):
    texts = ["a good film", "#1 of the year", "12", "bad, very bad"]
    path = saved(tmp_path, pd.DataFrame({"review": texts}).to_csv(index=False))
    lines = explained(lambda batch: list(map(len, batch)), path, tmp_path / "out", kind="text")
    assert lines.output.tolist() == list(map(len, texts))


def test_credit_with_its_two_header_rows(shared):
    path = shared / "data/tabular/credit/default of credit card clients.csv"
    source = csv_source.CsvSource(path, csv_source.Wanted())
    assert source.length == 30_000
    assert_frame_equal(source.read(0, 2000).data, pd.read_csv(path, header=1)[:2000])


def test_filling_a_gap_among_whole_numbers_resumes(tmp_path):
    table, path = (
        pd.DataFrame(np.arange(60).reshape(20, 3), columns=list("abc")),
        tmp_path / "t.csv",
    )
    table.astype(object).mask(table == 21, "").to_csv(path, index=False)

    def job():
        return explain_dataset(
            lambda x: x.to_numpy().sum(1), path, tmp_path / "out", show_progress=False
        )

    with pytest.warns(UserWarning, match="1 of 20 rows"):
        job()
    table.to_csv(path, index=False)
    report = job()
    assert (report.n_resumed, report.n_bad) == (19, 0)
