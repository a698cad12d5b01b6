"""The published sets: who made them, where they come from, and where a folder keeps them."""

import os
from pathlib import Path

from captum_gefa._extras import require
from shapley_bench.datasets.download import Download, fetch

_DOI = "UCI Machine Learning Repository, doi:10.24432"
CREDITS = {
    "monks": f"S. Thrun, J. Wnek et al.; {_DOI}/C5R30R",
    "wbc": f"W. H. Wolberg and O. L. Mangasarian, University of Wisconsin; {_DOI}/C5HP4Z",
    "census": f"B. Becker and R. Kohavi; {_DOI}/C5XW20",
    "credit": f"I-Cheng Yeh; {_DOI}/C55S3H",
    "magic": f"R. K. Bock and P. Savicky; {_DOI}/C52C8B",
    "breast_cancer": "W. H. Wolberg, W. N. Street and O. L. Mangasarian; scikit-learn's copy",
    "imagenette": "Jeremy Howard (fast.ai) and ImageNet",
    "pet": "O. M. Parkhi, A. Vedaldi, A. Zisserman and C. V. Jawahar, Cats and Dogs, CVPR 2012",
    "amazon": "J. McAuley and J. Leskovec 2013; X. Zhang, J. Zhao and Y. LeCun 2015",
    "imagenet": "ImageNet (Deng et al. 2009; Russakovsky et al. 2015); sample by Eli Schwartz",
    "cats_dogs": "Asirra (Elson, Douceur, Howell and Saul 2007), Petfinder.com; subset by Google",
}
#: A set's place in a data folder, and then patterns of which one matches in that place.
PLACES = {
    "wbc": ("tabular/breast_cancer", "breast-cancer-wisconsin.data"),
    "census": ("tabular/adult", "adult.data"),
    "credit": ("tabular/credit", "default of credit card clients.*"),
    "magic": ("tabular/magic", "magic04.data"),
    "imagenette": ("imagenette", "train/n01440764"),
    "pet": ("pets", "images/Abyssinian*"),
    "amazon": ("text", "amazon_polarity.csv", "test.csv"),
    "imagenet": ("imagenet", "images/n0*_*", "n0*_*"),
    "cats_dogs": ("cats_dogs", "train/cats"),
}
_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_OXFORD = "https://www.robots.ox.ac.uk/~vgg/data/pets/data"
#: By the set's name and, where it has several files, a slash and the part.
DOWNLOADS = {
    "wbc": Download(
        f"{_UCI}/breast-cancer-wisconsin/breast-cancer-wisconsin.data",
        "402c585309c399237740f635ef9919dc512cca12cbeb20de5e563a4593f22b64",
    ),
    "census": Download(
        f"{_UCI}/adult/adult.data",
        "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    ),
    "credit": Download(
        f"{_UCI}/00350/default%20of%20credit%20card%20clients.xls",
        "30c6be3abd8dcfd3e6096c828bad8c2f011238620f5369220bd60cfc82700933",
    ),
    "magic": Download(
        f"{_UCI}/magic/magic04.data",
        "e9314b7ebd4b4b59a3b3d65f7316663963777b16a46786877651dbbaa640b36a",
    ),
    "imagenette": Download(
        "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz",
        "md5:3df6f0d01a2c9592104656642f5e78a3",
        "imagenette2-320",
    ),
    "pet": Download(f"{_OXFORD}/images.tar.gz", "md5:5c4f3ee8e5d25df40f4fd59a7f44e54c", "images"),
    "pet/annotations": Download(
        f"{_OXFORD}/annotations.tar.gz", "md5:95a8c909bbe2e81eed6a22bccdf3f68f", "annotations"
    ),
    "amazon": Download(
        "https://s3.amazonaws.com/fast-ai-nlp/amazon_review_polarity_csv.tgz",
        unpacked="amazon_review_polarity_csv",
        size=688_339_454,
    ),
    "imagenet": Download(
        "https://github.com/EliSchwartz/imagenet-sample-images/archive/refs/heads/master.zip",
        unpacked="imagenet-sample-images-master",
    ),
    "cats_dogs": Download(
        "https://download.mlcc.google.com/mledu-datasets/cats_and_dogs_filtered.zip",
        unpacked="cats_and_dogs_filtered",
    ),
}


def locate(name: str, folder: str | os.PathLike[str] | None) -> Path:
    """The folder that holds a set's files. Only without a local folder is anything downloaded."""
    (place, *marks), option = PLACES[name], "folder"
    if folder is None and os.environ.get("GEFA_DATA"):
        given, option = Path(os.environ["GEFA_DATA"]).expanduser(), "GEFA_DATA"
        folder = given / "data" if (given / "data").is_dir() else given
    if folder is None:
        cache = os.environ.get("GEFA_CACHE") or require("pooch", "bench").os_cache("captum-gefa")
        root = Path(cache).expanduser()
        for key, download in DOWNLOADS.items():
            if key.partition("/")[0] == name:
                fetch(download, root / place)
        advice = f"Delete {root / place} to download it again"
    else:
        root, advice = Path(folder).expanduser(), f"Leave {option} unset to download it"
    for above in (root / place, root / "data" / place, root):
        for own in (above, above / DOWNLOADS[name].unpacked):
            if any(next(own.glob(mark), None) for mark in marks):
                return own
    wanted = root / place / marks[0]
    raise FileNotFoundError(f"{option}: {name} is not in {root} (there is no {wanted}). {advice}.")
