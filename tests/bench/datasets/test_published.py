import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from shapley_bench.datasets import load


def whole(dataset):
    return dataset.train + dataset.validation + dataset.test


def rows(x, y):
    return sorted(map(tuple, np.column_stack([x, y]).astype(np.float32).tolist()))


@pytest.mark.parametrize(
    ("name", "features", "sizes", "positives"),
    [
        ("wbc", 9, (436, 110, 137), 444),
        ("census", 12, (20_838, 5_210, 6_513), 7_841),
        ("credit", 23, (19_200, 4_800, 6_000), 6_636),
        ("magic", 10, (12_172, 3_044, 3_804), 12_332),
        ("breast_cancer", 30, (364, 91, 114), 357),
    ],
)
def test_tables_have_the_published_counts(shared, name, features, sizes, positives):
    dataset = load(name, folder=shared / "data")
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == sizes
    assert dataset.train.x.shape[1] == len(dataset.feature_names) == features
    assert (dataset.train.x.dtype, dataset.train.y.dtype) == (torch.float32, torch.int64)
    assert whole(dataset).y.sum() == positives
    assert abs(dataset.test.y[:100].sum() - 100 * positives / sum(sizes)) <= 2
    assert dataset.credit


def test_generated_monks_is_the_publishers_file(shared):
    dataset = load("Monks")
    published = np.loadtxt(shared / "data/tabular/monks/monks-1.test", usecols=range(7))
    ours = dataset.train + dataset.test
    assert (len(dataset.train), len(dataset.validation)) == (302, 130)
    assert rows(ours.x, ours.y) == rows(published[:, 1:], published[:, 0])


def test_census_is_as_shap_ships_it(shared, monkeypatch):
    import shap

    monkeypatch.setattr(shap.datasets, "cache", lambda _: shared / "data/tabular/adult/adult.data")
    x, y = shap.datasets.adult()
    dataset = load("census", folder=shared / "data")
    assert dataset.feature_names == list(x)
    assert rows(whole(dataset).x, whole(dataset).y) == rows(x, y)
    assert dataset.categorical == [kind.kind == "i" for kind in x.dtypes]
    assert set(dataset.frame(dataset.test.x).Sex) == {"Female", "Male"}


def test_credits_two_header_rows_in_a_file_of_ones_own(shared, tmp_path):
    text = (shared / "data/tabular/credit/default of credit card clients.csv").read_text()
    (path := tmp_path / "credit.csv").write_text("\n".join(text.splitlines()[:500]))
    with pytest.warns(UserWarning, match="'ID'.* left out"):
        own = load(path, target="Default Payment Next Month")
    plain = pd.read_csv(path, header=1, index_col="ID")
    assert own.fingerprint() == load(plain, target=-1).fingerprint()


def test_the_seed_alone_chooses_the_splits():
    assert load("monks", seed=1).fingerprint() == load("monks", seed=1).fingerprint()
    assert not torch.equal(load("monks", seed=1).test.x, load("monks", seed=2).test.x)


@pytest.mark.parametrize(
    ("name", "sizes", "classes"),
    [
        ("imagenette", (1000, 250, 250), 10),
        ("pet", (296, 37, 37), 37),
        ("imagenet", (640, 160, 200), 1000),
        ("cats_dogs", (2000, 400, 400), 2),
    ],
)
def test_image_samples_are_split_without_overlap(shared, name, sizes, classes):
    dataset = load(name, folder=shared / "data", image_size=(20, 30))
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == sizes
    assert len(set(whole(dataset).x.paths)) == sum(sizes)
    assert len(dataset.class_names) == len(whole(dataset).y.unique()) == classes
    assert dataset.test.x[:4].shape == (4, 3, 20, 30)


@pytest.mark.parametrize(("name", "place"), [("pet", "pets"), ("imagenet", "imagenet")])
def test_image_labels_are_the_publishers(shared, name, place):
    listed = pd.read_csv(shared / "data" / place / "labels.csv")
    ours = whole(load(name, folder=shared / "data"))
    labels = {path.name: int(y) for path, y in zip(ours.x.paths, ours.y, strict=True)}
    assert labels == dict(zip(listed.file.str.split("/").str[-1], listed.class_index, strict=True))


def test_imagenette_labels_and_pixels(shared):
    listed = pd.read_csv(shared / "data/imagenette/classes.csv")
    dataset = load("imagenette", folder=shared / "data/imagenette", image_size=50, crop=False)
    assert [name.replace(" ", "_") for name in dataset.class_names] == listed.name.tolist()
    paths = dataset.test.x.paths
    assert [path.parent.name for path in paths] == listed.wnid[dataset.test.y.numpy()].tolist()
    plain = np.asarray(Image.open(paths[0]).convert("RGB").resize((50, 50))) / 255
    np.testing.assert_allclose(dataset.test.x[0].permute(1, 2, 0), plain, atol=1e-6)


@pytest.mark.parametrize("below", ["", "data"])
def test_the_amazon_sample_is_all_test_in_the_files_order(shared, monkeypatch, below):
    monkeypatch.setenv("GEFA_DATA", str(shared / below))
    with open(shared / "data/text/amazon_polarity.csv", encoding="utf-8", newline="") as file:
        labels, texts = zip(*list(csv.reader(file))[1:], strict=True)
    dataset = load("amazon")
    assert (dataset.test.x, dataset.test.y.tolist()) == (list(texts), list(map(int, labels)))
    assert len(dataset.train) == 0


@pytest.mark.parametrize(
    ("name", "file"),
    [("magic", "magic/magic04.data"), ("credit", "credit/default of credit card clients.xls")],
)
def test_a_cut_local_file_is_named(shared, tmp_path, name, file):
    copy = tmp_path / file.partition("/")[2]
    shutil.copyfile(shared / "data/tabular" / file, copy)
    copy.write_bytes(copy.read_bytes()[:100_000])
    with pytest.raises(ValueError, match=f"{copy.name}.*(cut short|damaged)"):
        load(name, folder=tmp_path)


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ("cencus", {}, FileNotFoundError, "Did you mean census"),
        ("", {}, FileNotFoundError, "neither a file"),
        ("wbc", {"folder": "nowhere"}, FileNotFoundError, "Leave folder unset"),
        ("monks", {"seed": -1}, ValueError, "seed"),
        ("monks", {"task": "cluster"}, ValueError, "task"),
        ("pet", {"image_size": 10**5}, ValueError, "image_size"),
        (3, {}, TypeError, "data must be"),
    ],
)
def test_bad_arguments(data, options, error, message):
    with pytest.raises(error, match=message):
        load(data, **options)


@pytest.mark.parametrize("option", [{"drop": ["a1"]}, {"target": 0}, {"task": "regression"}])
def test_an_option_for_own_data_is_not_ignored_in_silence(option):
    with pytest.warns(UserWarning, match=f"{next(iter(option))}=.*monks is loaded as published"):
        assert len(load("monks", **option).feature_names) == 6
