"""Folders read back as Results, with their ids, and as Explanations with the right cells."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
import torch
from matplotlib import pyplot
from scipy import sparse

from captum_gefa import GEFA, Result, explain_text, read_dataset
from captum_gefa.datasets import read
from shap_adapters import to_explanation
from tests.datasets.helpers import WEIGHTS, additive, contents, network, randn, run, shards

X = pd.DataFrame(randn(30, 4).numpy(), columns=list("abcd"))
TABLE = X.assign(key=[f"{i:04d}" for i in range(30)], a=X.a.mask(X.index.isin([3, 17])))
GOOD = [row for row in range(30) if row not in (3, 17)]
TRUE = X.to_numpy() * WEIGHTS.numpy()


def up_and_down(rows):
    return (rows.to_numpy() @ WEIGHTS.numpy())[:, None] * [1, -1]


def job(folder, data=TABLE, **options):
    options = {"id_column": "key", "output_names": ["up", "down"], "shard_size": 8} | options
    with pytest.warns(UserWarning, match="2 of 30 rows"):
        return run(up_and_down, data, folder, **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return job(tmp_path_factory.mktemp("job")).folder


def test_a_whole_folder(folder):
    before = contents(folder)
    with pytest.warns(UserWarning, match="^2 bad row.s. are left out"):
        result = read_dataset(folder)
    np.testing.assert_allclose(result.values, np.stack([TRUE, -TRUE], 1)[GOOD], atol=1e-12)
    np.testing.assert_allclose(result.output, up_and_down(X)[GOOD])
    assert (result.rows.tolist(), result.ids) == (GOOD, TABLE.key[GOOD].tolist())
    assert (result.player_names[0], result.output_names) == (list("abcd"), ["up", "down"])
    assert (result.kind, result.seed, bool(result.exact.all())) == ("shapley", 0, True)
    assert contents(folder) == before


@pytest.mark.filterwarnings("ignore:2 bad row")
@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({}, GOOD),
        ({"filters": [("value.b", "<", -1)]}, [row for row in GOOD if TRUE[row, 1] > 1]),
        ({"rows": [29, 0, 12]}, [29, 0, 12]),
        ({"rows": slice(20, 23)}, [20, 21, 22]),
        ({"rows": X.index.isin([5, 3, 17])}, [5]),
        ({"ids": ["0021", "0002"]}, [21, 2]),
    ],
)
def test_a_part_is_coloured_by_its_own_rows(options, rows, folder):
    with_cells = read_dataset(folder, TABLE, target="down", **options)
    bare = read_dataset(folder, target=-1, **options)
    for explanation in to_explanation(with_cells), to_explanation(bare, TABLE):
        np.testing.assert_array_equal(explanation.data, X.iloc[rows])
        np.testing.assert_allclose(explanation.values, -TRUE[rows], atol=1e-12)
        assert explanation.feature_names == list("abcd")
    assert bare.targets == ["down"] * len(rows)


def test_the_beeswarms_colours_follow_the_cells(folder):
    result = read_dataset(folder, TABLE, target="up", filters=[("row", ">", 17)])
    pyplot.switch_backend("Agg")
    axes = shap.plots.beeswarm(to_explanation(result), show=False)
    swarms = [own for own in axes.collections if own.get_array() is not None]
    assert len(swarms) == 4
    for swarm in swarms:  # a value is its cell times a positive weight
        assert (np.diff(swarm.get_array()[swarm.get_offsets()[:, 0].argsort()]) >= 0).all()
    pyplot.close("all")


def test_picked_and_saved_examples_keep_their_origin(folder, tmp_path):
    read_dataset(folder, TABLE, target=0, rows=range(18, 30))[[4, 1]].save(tmp_path / "part")
    result = Result.load(tmp_path / "part")
    assert (result.rows.tolist(), result.ids) == ([22, 19], ["0022", "0019"])
    np.testing.assert_array_equal(to_explanation(result[[1]][[0, 0]]).data, X.iloc[[19, 19]])


def test_an_unfinished_folder(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    shards(copy)[0].unlink()
    with pytest.warns(UserWarning, match="unfinished: 8 of its 30|1 bad row") as caught:
        result = read_dataset(copy, TABLE)
    assert len(caught) == 2
    np.testing.assert_array_equal(to_explanation(result).data, X.iloc[GOOD[7:]])
    shards(copy)[0].write_bytes(b"PAR1")
    with pytest.raises(ValueError, match="is damaged"):
        read_dataset(copy)


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_is_read(version):
    rows = [torch.arange(4.0).double() + row for row in range(7)]
    rows[1], folder = None, Path(__file__).parent / f"folder-v{version}"
    with pytest.warns(UserWarning, match="unfinished: 3 of its 7|1 bad row"):
        explanation = to_explanation(read_dataset(folder, rows))
    np.testing.assert_array_equal(explanation.data, torch.stack([rows[0], *rows[2:4]]))
    np.testing.assert_allclose(explanation.values, explanation.data * WEIGHTS.numpy(), atol=1e-9)
    assert explanation.feature_names == list("abcd")
    with pytest.raises(ValueError, match="data is not what was explained"):
        read_dataset(folder, rows[::-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": TABLE[::-1]}, "data is not what was explained"),
        ({"data": TABLE[:20]}, "data has 20 rows, and the job had 30"),
        ({"ids": [21]}, r"ids: the folder lacks 1 of them, such as \['21'\]"),
        ({"rows": [30]}, "no row 30"),
        ({"rows": [3]}, "no explained row .* 1 bad row"),
        ({"rows": [1, 1]}, "twice"),
        ({"rows": [0.5]}, "rows must be"),
        ({"rows": [0], "ids": ["0000"]}, "not both"),
        ({"target": "left"}, "'left' is not among"),
        ({"filters": [("age", ">", 1)]}, "filters do not fit"),
        ({"filters": "output > 0"}, "filters must be"),
        ({"filters": [("output", ">", 0)]}, "choose with target="),
    ],
)
def test_bad_arguments(options, message, folder):
    with pytest.raises((ValueError, TypeError), match=message):
        read_dataset(folder, **options)


def test_the_limit_of_size(folder, monkeypatch):
    monkeypatch.setattr(read, "MOST_VALUES", 40)
    assert read_dataset(folder, rows=range(20, 30), target=0).values.numel() == 40
    with pytest.raises(ValueError, match="more than 40 values"):
        read_dataset(folder, rows=range(20, 30))


def test_data_of_doubtful_order_is_refused(tmp_path):
    run(additive, rows := randn(3, 4), tmp_path)
    with pytest.raises(ValueError, match="dataset's order or in the Result's"):
        to_explanation(read_dataset(tmp_path, rows=[2, 0, 1]), rows)


@pytest.mark.parametrize("form", ["polars", "parquet", "numbers"])
def test_ids_of_other_tables_reach_good_and_bad_rows(form, tmp_path):
    data = table = TABLE.assign(key=X.index * 7) if form == "numbers" else TABLE
    if form == "polars":
        data = pl.from_pandas(table, nan_to_null=False)
    elif form == "parquet":
        table.to_parquet(data := tmp_path / "in.parquet")
    report = job(tmp_path / "out", data, target=0, columns=list("abcd"))
    assert report.bad_rows().id.tolist() == table.key[[3, 17]].tolist()
    assert pd.read_parquet(report.folder).id.tolist() == table.key.tolist()
    result = read_dataset(report.folder, data, ids=table.key[[25]])
    assert (result.rows.tolist(), result.ids) == ([25], table.key[[25]].tolist())
    np.testing.assert_array_equal(to_explanation(result).data, X[25:26])


def test_other_ids_are_another_job(folder):
    swapped = TABLE.assign(key=TABLE.key[::-1].to_numpy())
    with pytest.raises(ValueError, match="different ids"):
        run(up_and_down, swapped, folder, id_column="key")


def test_rows_that_are_dicts_with_their_own_targets(tmp_path):
    rows, model = randn(6, 10), network()
    items = [{"x": row, "y": i % 3, "name": f"0{i}"} for i, row in enumerate(rows)]
    run(model, iter(items), tmp_path, target="y", id_column="name", shard_size=2)
    result = read_dataset(tmp_path, iter(items), ids=["05", "04"])
    assert (result.targets, result.output_names) == (["2", "1"], None)
    torch.testing.assert_close(result.output, model(rows)[[5, 4], [2, 1]].detach())
    np.testing.assert_array_equal(to_explanation(result).data, rows[[5, 4]])


def test_groups_and_sparse_rows(tmp_path):
    run(up_and_down, X, tmp_path / "groups", target=0, feature_mask={"ends": ["a", "d"]})
    explanation = to_explanation(read_dataset(tmp_path / "groups", X, rows=[9]))
    assert explanation.feature_names == ["ends", "b", "c"]
    np.testing.assert_allclose(explanation.values[0], [TRUE[9, 0] + TRUE[9, 3], *TRUE[9, 1:3]])
    assert explanation.data[0, 1:].tolist() == X.iloc[9, 1:3].tolist()
    matrix = sparse.csr_matrix(X.clip(0))
    run(lambda rows: rows @ WEIGHTS.numpy(), matrix, tmp_path / "sparse")
    explanation = to_explanation(read_dataset(tmp_path / "sparse", matrix, rows=[9, 4]))
    np.testing.assert_allclose(explanation.values, explanation.data * WEIGHTS.numpy(), atol=1e-12)


def test_texts_keep_their_own_players(tmp_path):
    def lengths(texts):
        return [[len(text.replace(" ", "")), 1.0] for text in texts]

    texts = ["a good film", "bad", "so so and long"]
    run(lengths, texts, tmp_path, top_k=1)
    result, direct = read_dataset(tmp_path), explain_text(lengths, texts)
    assert result.player_names == direct.player_names
    torch.testing.assert_close(result.values, direct.values.double())
    assert to_explanation(result).values[2].shape == (4, 2)


@pytest.mark.parametrize(("control", "n_references"), [("auto", 2), ("linear", 1), ("learned", 1)])
def test_importance_knows_whether_values_were_shrunk(control, n_references, tmp_path):
    model, rows = network(), randn(2, 10)
    options = {"target": 0, "n_samples": 60, "control_variate": control}
    options["background"] = randn(n_references, 10, seed=1)
    run(model, rows, tmp_path, **options)
    assert read_dataset(tmp_path)._shrunk == GEFA(model).explain(rows, **options)._shrunk


@pytest.mark.parametrize("by", ["magnitude", "negative"])
def test_converged_rows_are_those_whose_top_is_certain(by, tmp_path):
    model, rows = network(16), 3 * randn(24, 16)
    options = {"target": 0, "top_by": by, "n_samples": 300}
    run(model, rows, tmp_path, top_k=3, **options)
    result = read_dataset(tmp_path)
    assert result.top(3, by).certain.tolist() == result.converged.tolist()
    assert 0 < result.converged.sum() < 24
    assert result.n_queries.min() < 200
    with pytest.raises(ValueError, match=r"top_k \(3 then, 2 now\)"):
        run(model, rows, tmp_path, top_k=2, **options)
    with pytest.raises(ValueError, match="only 16 players"):
        run(model, rows, tmp_path / "other", top_k=17)
