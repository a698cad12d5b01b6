"""Each kind of data and target, against values that are known."""

import subprocess
import sys
from collections import UserDict
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from captum_gefa import GEFA, explain_dataset, explain_image, explain_text
from captum_gefa.datasets.csv_source import Wanted
from captum_gefa.datasets.opening import open_source
from tests.datasets.helpers import (
    WEIGHTS,
    additive,
    assert_same,
    explained,
    network,
    randn,
    run,
    shards,
    values,
)
from tests.reference import exact_shapley

ROWS = randn(13, 4)
FRAME = pd.DataFrame(ROWS.numpy(), columns=list("abcd"), index=range(100, 113))


class Streamed(IterableDataset):
    def __iter__(self):
        return iter(ROWS)


class Refilled:
    """Gives the same objects for every row."""

    def __init__(self, buffer):
        self.buffer, self.item = buffer, {"x": buffer}

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        self.buffer[:] = ROWS[index].tolist() if isinstance(self.buffer, list) else ROWS[index]
        return self.item


def parquet_lists(folder):
    pd.DataFrame({"x": ROWS.tolist()}).to_parquet(folder / "lists.parquet")
    return folder / "lists.parquet"


def memmap(folder):
    np.save(folder / "rows.npy", ROWS.numpy().astype(">f8"))
    return np.load(folder / "rows.npy", mmap_mode="r")


def parquet_file(folder):
    FRAME.to_parquet(folder / "rows.parquet", row_group_size=3, index=True)
    return folder / "rows.parquet"


def parquet_folder(folder):
    (folder / "parts").mkdir(exist_ok=True)
    (folder / "parts" / "_SUCCESS").touch()
    for k, part in enumerate([FRAME[:6], FRAME[6:6], FRAME[6:]]):
        part.to_parquet(folder / "parts" / f"{k}.parquet")
    return str(folder / "parts")


SOURCES = {
    "tensor": lambda _: ROWS,
    "array": lambda _: ROWS.numpy(),
    "memmap": memmap,
    "lists": lambda _: ROWS.tolist(),
    "tuples": lambda _: list(map(tuple, ROWS.tolist())),
    "map-style": lambda _: TensorDataset(ROWS, torch.zeros(13)),
    "iterable": lambda _: Streamed(),
    "generator": lambda _: (row for row in ROWS),
    "dicts": lambda _: [{"x": row} for row in ROWS],
    "refilled array": lambda _: Refilled(np.zeros(4)),
    "refilled list": lambda _: iter(Refilled([0.0] * 4)),
    "refilled tensor": lambda _: (
        (buffer.copy_(row), 0) for buffer in [torch.zeros(4).double()] for row in ROWS
    ),
    "mappings": lambda _: [UserDict(x=row) for row in ROWS],
    "parquet lists": parquet_lists,
    "frame": lambda _: FRAME,
    "parquet file": parquet_file,
    "parquet folder": parquet_folder,
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_every_row_once(source, tmp_path):
    model = torch.nn.Linear(4, 1, bias=False).eval()
    model.weight.data = WEIGHTS[None].clone()
    report = run(model, SOURCES[source](tmp_path), tmp_path / "out", shard_size=5)
    frame = pd.read_parquet(report.folder)
    assert (report.n_rows, report.n_bad, len(shards(report.folder))) == (13, 0, 3)
    assert report.bad_rows().empty
    assert frame.row.tolist() == list(range(13))
    np.testing.assert_allclose(values(frame), ROWS * WEIGHTS)
    np.testing.assert_allclose(frame.output, additive(ROWS))
    assert run(model, SOURCES[source](tmp_path), tmp_path / "out").n_resumed == 13


@pytest.mark.parametrize("data", [ROWS, ROWS.numpy(), FRAME], ids=lambda data: type(data).__name__)
def test_a_function_gets_what_the_data_holds(data, tmp_path):
    def model(rows):
        assert type(rows) is type(data)
        return np.asarray(rows) @ WEIGHTS.numpy()

    frame = explained(model, data, tmp_path, baselines=np.arange(4))
    np.testing.assert_allclose(values(frame), (ROWS - torch.arange(4)) * WEIGHTS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": -1, "baselines": 0.5},
        {"target": torch.arange(13) % 3, "background": randn(3, 4, seed=1)},
        {"background": randn(3, 4, seed=1), "feature_mask": torch.tensor([[7, 2, 2, 4]])},
    ],
)
def test_arguments_mean_what_they_do_in_gefa(options, tmp_path):
    frame = explained(network(4), ROWS, tmp_path, shard_size=6, **options)
    result = GEFA(network(4)).explain(ROWS, perturbations_per_eval="auto", **options)
    assert frame.exact.all()
    np.testing.assert_allclose(values(frame), result.values.flatten(0, -2), atol=1e-12)
    np.testing.assert_allclose(frame.base_value, result.base_value.flatten())
    if "target" not in options:
        assert frame.target.tolist() == [0, 1, 2] * 13


def test_targets_from_labels_columns_and_predictions(tmp_path):
    model, rows = network(4), 3 * ROWS
    labels = model(rows).argmax(1)
    assert len(labels.unique()) > 1
    wanted = explained(model, rows, tmp_path / "list", target=labels.tolist())
    assert wanted.target.tolist() == labels.tolist()
    table = (3 * FRAME).assign(y=labels.double().numpy())
    table.to_parquet(tmp_path / "table.parquet")
    ways = [
        (rows, {"target": "predicted", "batch_size": 5}),
        (TensorDataset(rows, labels), {"target": "label"}),
        ([{"x": x, "y": y} for x, y in zip(rows, labels, strict=True)], {"target": "y"}),
        (table, {"target": "y"}),
        (table, {"target": table.y, "columns": list("abcd")}),
        (tmp_path / "table.parquet", {"target": "y", "columns": list("abcd")}),
    ]
    for k, (data, options) in enumerate(ways):
        assert_same(wanted, explained(model, data, tmp_path / str(k), shard_size=5, **options))


@pytest.mark.parametrize("classes", [[1, 2, 3], [-1, 1], ["no", "yes"]])
def test_labels_are_an_estimators_classes(classes, tmp_path):
    places = np.arange(13) % len(classes)
    labels = [classes[place] for place in places]
    model = make_pipeline(LogisticRegression()).fit(FRAME, labels).predict_proba
    with pytest.warns(UserWarning, match="1 of 13 rows"):
        frame = explained(model, FRAME.assign(y=[0, *labels[1:]]), tmp_path, target="y")
    assert "label 0 is not among" in frame.error[0]
    assert frame.target[1:].tolist() == places[1:].tolist()
    np.testing.assert_allclose(frame.output[1:], model(FRAME)[np.arange(13), places][1:])


@pytest.mark.parametrize("rows", [ROWS[:2], ["a b", "c"]], ids=["numbers", "text"])
def test_an_unlabelled_row_is_not_of_the_last_class(rows, tmp_path):
    data = list(zip(rows, [-1, 1], strict=True))
    with pytest.warns(UserWarning, match="1 of 2 rows"):
        frame = explained(lambda batch: torch.ones(len(batch), 2), data, tmp_path, target="label")
    assert "label -1 is negative" in frame.error[0]


def test_token_ids_in_a_column_stay_integers(tmp_path):
    model = torch.nn.EmbeddingBag.from_pretrained(torch.arange(9.0)[:, None], mode="sum")
    ids = [[1, 2, 3], None, [4, 0, 8], [5]]
    pd.DataFrame({"ids": ids, "y": 0, "id": 7}).to_parquet(tmp_path / "in.parquet")
    with pytest.warns(UserWarning, match="2 of 4 rows"):
        frame = explained(model, tmp_path / "in.parquet", tmp_path / "o", columns="ids", target="y")
    np.testing.assert_allclose(values(frame.loc[[0, 2]]), ids[::2])


def test_a_row_is_not_wrapped_into_the_others_integers(tmp_path):
    rows = [np.uint8([1, 2]), np.uint8([3, 4]), np.int64([5, 300]), np.int64([5, 200])]
    rows += rows[:1]
    with pytest.warns(UserWarning, match="1 of 5 rows"):
        frame = explained(lambda batch: batch.sum(1, dtype=float), rows, tmp_path)
    assert frame.output.fillna(-1).tolist() == [3, 7, -1, 205, 3]


def test_parquet_files_whose_types_differ(tmp_path):
    (tmp_path / "in").mkdir()
    parts = [{"n": [1, 2], "b": [None, None]}, {"n": [0.5, 4.0], "b": [True, None]}]
    for k, part in enumerate([*parts, {"n": [5, 6], "b": [False, True]}]):
        pd.DataFrame(part).to_parquet(tmp_path / "in" / f"{k}.parquet")

    class Sum(torch.nn.Module):
        def forward(self, rows):
            return rows.nan_to_num(-1).sum(1)

    frame = explained(Sum(), tmp_path / "in", tmp_path / "out", shard_size=2)
    wanted = [[1, -1], [2, -1], [0.5, 1], [4, -1], [5, 0], [6, 1]]
    np.testing.assert_allclose(values(frame), wanted)


@pytest.mark.parametrize("shard_size", [2, None])
def test_a_parquet_folder_has_the_dtypes_that_pandas_gives_it(shard_size, tmp_path):
    parts = {"z": (list("abba"), [1, 2, 3, 4]), "y": (list("cbcc"), [5, 6, 7, 8])}
    parts["zz"] = (list("caad"), [9, 10, None, 12])
    for town, (jobs, counts) in parts.items():
        (tmp_path / "in" / f"town={town}").mkdir(parents=True)
        part = pa.table({"job": pa.array(pd.Categorical(jobs)), "n": counts})
        pq.write_table(part, tmp_path / "in" / f"town={town}" / "0.parquet")
    table = pd.read_parquet(tmp_path / "in")

    def model(rows):
        assert rows.n.dtype == table.n.dtype
        assert list(rows.job.cat.categories) == list(table.job.cat.categories)
        return rows.job.cat.codes + 10 * rows.town.cat.codes + 100 * rows.n.fillna(0)

    options = {"baselines": table[:1], "shard_size": shard_size}
    frame = explained(model, tmp_path / "in", tmp_path / "out", **options)
    np.testing.assert_allclose(frame.output, model(table))
    assert_same(frame, explained(model, table, tmp_path / "frame", **options))


def test_a_truncated_text_is_resumed(tmp_path):
    from tests.text_models import classifier

    model, tokenizer = classifier()
    options = {"tokenizer": tokenizer, "truncation": True, "n_samples": 4, "target": "predicted"}
    for n_resumed in (0, 1):
        assert run(model, ["good " * 500], tmp_path, **options).n_resumed == n_resumed


def test_a_stream_of_small_images_keeps_few_files_open(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "small.png")
    with ExitStack() as stack:
        images = (stack.enter_context(Image.open(tmp_path / "small.png")) for _ in range(2000))
        assert open_source(images, Wanted()).reach() == 64


def test_a_pipeline_gets_frames_and_names_are_kept(tmp_path):
    table = pd.DataFrame(
        {"age": np.arange(12), "job": list("xyz") * 4, "town": ["north"] * 6 + ["south"] * 6}
    )
    encode = make_column_transformer((OneHotEncoder(), ["job", "town"]), remainder="passthrough")
    model = make_pipeline(encode, LogisticRegression()).fit(table, table.age % 5 > 1).predict_proba
    table.to_parquet(tmp_path / "in", partition_cols=["town"])
    background = table[["town", "age", "job"]].iloc[[0, 7, 11]].assign(unused=1)
    frame = explained(model, tmp_path / "in", tmp_path / "out", background=background, target=1)

    def game(masks):
        mixed = (background[table.columns].assign(**table.loc[4, m]) for m in masks.tolist())
        return torch.tensor([model(rows)[:, 1].mean() for rows in mixed])

    found = frame.loc[4, ["value.age", "value.job", "value.town"]].to_numpy(float)
    np.testing.assert_allclose(found, exact_shapley(game, 3), atol=1e-12)
    options = {"baselines": table.iloc[0], "feature_mask": {"place": ["job", "town"]}}
    grouped = explained(model, table, tmp_path / "grouped", target="predicted", **options)
    assert list(grouped.filter(like="std_error")) == ["std_error.age", "std_error.place"]
    np.testing.assert_allclose(grouped.output, model(table).max(1))


def test_texts_are_explained_as_explain_text_does(tmp_path):
    from tests.text_models import classifier

    (model, tokenizer), texts = classifier(), ["a good film", "bad", None, "good " * 500]
    table = pd.DataFrame({"id": range(4), "review": texts})
    options = {"tokenizer": tokenizer, "target": "predicted", "columns": "review", "kind": "text"}
    with pytest.warns(UserWarning, match="2 of 4 rows"):
        frame = explained(model, table, tmp_path, **options)
    result = explain_text(model, texts[0], tokenizer)
    best = int(result.output.argmax())
    assert (frame.target[0], list(frame.players[0])) == (
        result.output_names[best],
        texts[0].split(),
    )
    np.testing.assert_allclose(frame["values"][0], result.values[0, best], atol=1e-6)
    assert "must be a string" in frame.error[2]
    assert "truncation=True" in frame.error[3]


def test_a_texts_draws_belong_to_its_row(tmp_path):
    def model(texts):
        return [np.sin(len(text)) for text in texts]

    texts, options = ["a bb ccc dddd eeeee ffffff g hh"] * 3, {"control_variate": "linear"}
    frame = explained(model, texts, tmp_path / "whole", n_samples=40, **options)
    alone = explained(model, iter(texts), tmp_path / "one", n_samples=40, shard_size=1, **options)
    assert_same(frame, alone)
    assert not np.allclose(frame["values"][0], frame["values"][1])


def test_image_files_with_a_damaged_and_a_missing_one(tmp_path):
    paths = [tmp_path / f"{k}.png" for k in range(4)]
    for k in (0, 1):
        pixels = np.random.default_rng(k).integers(0, 256, (8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(paths[k])
    paths[2].write_text("no picture")

    def model(images):
        return images.mean((2, 3)).square()

    options = {"patch_size": 4, "baseline": "black"}
    with pytest.warns(UserWarning, match="2 of 4 rows"):
        frame = explained(model, list(map(str, paths)), tmp_path / "out", **options)
    result = explain_image(model, paths[1], **options)
    np.testing.assert_allclose(frame["values"][1], result.values[0], atol=1e-6)
    assert frame.target[1] == result.output_names[0]
    assert "2.png cannot be read" in frame.error[2]
    assert "3.png" in frame.error[3]
    opened = explained(model, [Image.open(p) for p in paths[:2]], tmp_path / "pil", **options)
    assert_same(frame[:2], opened)
    paths[0].write_bytes(paths[1].read_bytes())
    with pytest.raises(ValueError, match="different data"):
        run(model, paths, tmp_path / "out", **options)


def test_parquet_columns_with_gaps_categories_and_a_stored_index(tmp_path):
    table = pd.DataFrame(
        {
            "n": pd.array([1, None, 3, 4], "Int64"),
            "job": pd.Categorical(["y", "y", "x", None], ["y", "z", "x"]),
            "unread": [[1], [2], [], None],
        },
        index=pd.Index(list("pqrs"), name="id"),
    )
    table.to_parquet(tmp_path / "in.parquet", row_group_size=2)

    def model(rows):
        return rows.n.fillna(-1).to_numpy(float) + 10 * rows.job.cat.codes.to_numpy()

    options = {"columns": ["n", "job"], "background": table[:1], "shard_size": 1}
    frame = explained(model, tmp_path / "in.parquet", tmp_path / "out", **options)
    np.testing.assert_allclose(values(frame), [[0, 0], [-2, 0], [2, 20], [3, -10]], atol=1e-12)


def test_a_random_model_is_resumed_and_gets_error_bars(tmp_path):
    generator = torch.Generator().manual_seed(0)

    def model(rows):
        return additive(rows) + torch.randn(len(rows), generator=generator)

    options = {"stochastic": True, "n_samples": 400}
    frame = explained(model, ROWS, tmp_path, **options)
    assert not frame.exact.any()
    assert (abs(values(frame) - (ROWS * WEIGHTS).numpy()) < 4 * values(frame, "std_errors")).all()
    assert run(model, ROWS, tmp_path, **options).n_resumed == 13


def test_a_stream_is_read_only_a_shard_ahead(tmp_path):
    def stream():
        for index in range(1500):
            if index > 1024 and index % 100 == 1:
                assert len(shards(tmp_path)) == index // 100
            yield ROWS[index % 13]

    assert run(additive, stream(), tmp_path, shard_size=100).n_rows == 1500


def test_progress_counts_rows(tmp_path, capsys):
    explain_dataset(additive, ROWS, tmp_path)
    assert "13/13" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "data has no rows"),
        (FRAME[:0], {}, "data has no rows"),
        (ROWS[0], {}, "axis of rows"),
        ({"a": ROWS}, {}, "data must be a Dataset"),
        (DataLoader(ROWS), {}, r"pass its \.dataset"),
        ((ROWS, ROWS[:, 0]), {}, r"a pair \(X, y\)"),
        (iter([FRAME[:4], FRAME[4:8]]), {}, "it gives tables"),
        (pa.Table.from_pandas(FRAME), {}, "Arrow table"),
        (FRAME[[]], {}, "no column for the model"),
        ("nowhere.parquet", {}, "no Parquet file"),
        (Path(__file__).parent, {}, "cannot be read as Parquet"),
        (ROWS, {"target": [0, 1]}, "2 entries for 13 rows"),
        (ROWS, {"target": "y"}, "target 'y' is not"),
        (ROWS, {"target": "label"}, "pairs"),
        (ROWS, {"target": 0.5}, "target must be"),
        (ROWS, {"baselines": torch.zeros(13, 4)}, "baselines has shape"),
        (ROWS, {"baselines": 0, "background": ROWS}, "not both"),
        (ROWS, {"feature_names": ["a"]}, "4 different names"),
        (ROWS, {"columns": ["a"]}, "columns needs"),
        (ROWS, {"n_samples": 1}, "n_samples=1"),
        (ROWS, {"shard_size": 0}, "shard_size"),
        (ROWS, {"batch_size": 0}, "batch_size"),
        (ROWS, {"workers": 0}, "workers"),
        (ROWS, {"num_gpus": 1}, "pass workers="),
        (ROWS, {"n_sample": 9}, "unexpected keyword argument 'n_sample'"),
        (FRAME, {"columns": ["z"]}, "no column 'z'"),
        (FRAME.assign(e="x"), {}, "column 'e' of data cannot be set to 0"),
        (FRAME.assign(e=[None, *"x" * 12]), {}, "column 'e' of data cannot be set to 0"),
        (FRAME, {"background": FRAME[["a"]]}, "background lacks the column 'b'"),
        (["a text"], {"baselines": 0}, "baselines is for tensors"),
    ],
)
def test_bad_arguments_are_refused_before_the_model_is_called(data, options, message, tmp_path):
    calls = []
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        run(calls.append, data, tmp_path, **options)
    assert not calls
    assert {file.name for file in tmp_path.iterdir()} <= {".lock"}  # the folder is still free


@pytest.mark.parametrize(
    ("batches", "sign"),
    [
        (lambda: iter(DataLoader(ROWS, 4)), "a DataLoader gives batches"),
        (lambda: iter(ROWS.split(4)), r"shape \(4, 4\), and the last one \(1, 4\)"),
        (lambda: zip(ROWS[:12].split(3), ROWS[:12, 0].split(3), strict=True), "3 separate rows"),
    ],
)
def test_an_iterator_of_batches_is_refused(batches, sign, tmp_path):
    with pytest.raises(TypeError, match=sign):
        run(additive, batches(), tmp_path)
    assert not (tmp_path / "_manifest.json").exists()


def test_an_iterator_of_sequences_is_not_one_of_batches(tmp_path):
    def running_sum(rows):
        return additive(rows).cumsum(1)

    assert run(running_sum, iter(ROWS[:12].split(3)), tmp_path, target=-1).n_rows == 4


def test_importing_the_package_needs_no_pyarrow():
    code = """
import sys
sys.modules["pyarrow"] = None
import captum_gefa
assert "captum_gefa.datasets" not in sys.modules
captum_gefa.explain_dataset
"""
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'pip install "captum-gefa[datasets]"' in stderr
