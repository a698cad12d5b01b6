"""The image examples and the dog-and-cat benchmark, at small budgets."""

import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot
from matplotlib.image import imread

from tests.small_clip import small_clip

ROOT = Path(__file__).parents[2]
RESNET, VIT = "timm/resnet18.a1_in1k", "google/vit-base-patch16-224"


@pytest.fixture
def run(tmp_path, capsys):
    """Run a script, check that it drew something, and return what it printed."""
    matplotlib.use("Agg")

    def script(path, *arguments):
        picture = tmp_path / "picture.png"
        runpy.run_path(str(ROOT / path))["main"]([*map(str, arguments), "--output", str(picture)])
        assert imread(picture).std() > 0.1
        return capsys.readouterr().out

    yield script
    pyplot.close("all")


def test_vit(run, pretrained):
    printed = run("examples/vit_image.py", "--model", pretrained(VIT), "--queries", 2)
    assert " cat" in printed


def test_clip(run, tmp_path):
    for part in small_clip():
        part.save_pretrained(tmp_path)
    printed = run("examples/clip_image_text.py", "--model", tmp_path, "--queries", 60)
    assert "cosine similarity" in printed


def test_signs_flip_between_a_dog_and_a_cat(run, pretrained, shared):
    pretrained(RESNET)
    printed = run("benchmarks/dog_and_cat.py", "--data", shared, "--pictures", 1, "--queries", 200)
    assert "GEFA: the signs flip on 1 of 1" in printed
