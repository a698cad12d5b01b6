"""Where the published sets come from, and where a folder keeps them."""

import os
from dataclasses import dataclass
from pathlib import Path

from shapley_bench.datasets.download import Download, cache_folder, fetch


@dataclass(frozen=True)
class Source:
    """A published set."""

    #: Its place in a data folder, and patterns of which one matches in that place.
    place: str
    marks: tuple[str, ...]
    downloads: tuple[Download, ...]


_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_OXFORD = "https://www.robots.ox.ac.uk/~vgg/data/pets/data"

SOURCES = {
    "wbc": Source(
        "tabular/breast_cancer",
        ("breast-cancer-wisconsin.data",),
        (
            Download(
                f"{_UCI}/breast-cancer-wisconsin/breast-cancer-wisconsin.data",
                "sha256:402c585309c399237740f635ef9919dc512cca12cbeb20de5e563a4593f22b64",
            ),
        ),
    ),
    "census": Source(
        "tabular/adult",
        ("adult.data",),
        (
            Download(
                f"{_UCI}/adult/adult.data",
                "sha256:5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
            ),
        ),
    ),
    "credit": Source(
        "tabular/credit",
        ("default of credit card clients.csv", "default of credit card clients.xls"),
        (
            Download(
                f"{_UCI}/00350/default%20of%20credit%20card%20clients.xls",
                "sha256:30c6be3abd8dcfd3e6096c828bad8c2f011238620f5369220bd60cfc82700933",
            ),
        ),
    ),
    "magic": Source(
        "tabular/magic",
        ("magic04.data",),
        (
            Download(
                f"{_UCI}/magic/magic04.data",
                "sha256:e9314b7ebd4b4b59a3b3d65f7316663963777b16a46786877651dbbaa640b36a",
            ),
        ),
    ),
    "imagenette": Source(
        "imagenette",
        ("train/n01440764",),
        (
            Download(
                "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz",
                "md5:3df6f0d01a2c9592104656642f5e78a3",
                "imagenette2-320",
            ),
        ),
    ),
    "pet": Source(
        "pets",
        ("images/Abyssinian*",),
        (
            Download(f"{_OXFORD}/images.tar.gz", "md5:5c4f3ee8e5d25df40f4fd59a7f44e54c", "images"),
            Download(
                f"{_OXFORD}/annotations.tar.gz",
                "md5:95a8c909bbe2e81eed6a22bccdf3f68f",
                "annotations",
            ),
        ),
    ),
    "amazon": Source(
        "text",
        ("amazon_polarity.csv", "test.csv"),
        (
            Download(
                "https://s3.amazonaws.com/fast-ai-nlp/amazon_review_polarity_csv.tgz",
                None,
                "amazon_review_polarity_csv",
                size=688_339_454,
            ),
        ),
    ),
    "imagenet": Source(
        "imagenet",
        ("images/n0*_*", "n0*_*"),
        (
            Download(
                "https://github.com/EliSchwartz/imagenet-sample-images/archive/refs/heads/master.zip",
                None,
                "imagenet-sample-images-master",
            ),
        ),
    ),
    "cats_dogs": Source(
        "cats_dogs",
        ("train/cats",),
        (
            Download(
                "https://download.mlcc.google.com/mledu-datasets/cats_and_dogs_filtered.zip",
                None,
                "cats_and_dogs_filtered",
            ),
        ),
    ),
}


def locate(name: str, folder: str | os.PathLike[str] | None) -> Path:
    """The folder that holds a set's files. Only without a local folder is anything downloaded."""
    source, option = SOURCES[name], "folder"
    if folder is None and os.environ.get("GEFA_DATA"):
        folder, option = Path(os.environ["GEFA_DATA"], "data"), "GEFA_DATA"
    if folder is None:
        root = cache_folder()
        for download in source.downloads:
            fetch(download, root / source.place)
        advice = f"Delete {root / source.place} to download it again"
    else:
        root, advice = Path(folder).expanduser(), f"Leave {option} unset to download it"
    unpacked = source.downloads[0].unpacked or ""
    for place in (root / source.place, root / "data" / source.place, root):
        for own in (place, place / unpacked):
            if any(next(own.glob(mark), None) for mark in source.marks):
                return own
    wanted = root / source.place / source.marks[0]
    raise FileNotFoundError(f"{option}: {name} is not in {root} (there is no {wanted}). {advice}.")
