"""The demo and the ResNet example, at their quick settings."""

import runpy
from pathlib import Path

import pytest
import torch
from matplotlib.image import imread

from tests.reference import exact_shapley

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def demo():
    pytest.importorskip("sklearn")
    return runpy.run_path(str(EXAMPLES / "demo.py"))


def test_demo(demo, tmp_path, capsys):
    with torch.random.fork_rng():
        demo["main"](["--quick", "--output", str(tmp_path / "demo.png")])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    table = {w[0]: (int(w[1]), float(w[2])) for w in lines if len(w) == 3 and w[1].isdigit()}
    queries, error = table.pop("GEFA")
    assert set(table) == {"ShapleyValueSampling", "KernelShap"}
    assert all(0 <= theirs - queries <= 1 and error < other for theirs, other in table.values())
    assert imread(tmp_path / "demo.png").std() > 0.1


def test_the_demos_exact_values_are_exact(demo):
    image, blocks = torch.linspace(-1, 1, 64).view(1, 8, 8), demo["BLOCKS"][0]

    def model(images):
        return images.flatten(1).cumsum(1).sin().sum(1, keepdim=True)

    got = demo["explain_each"](demo["GEFA"](model), 2**16, image, [0], None)
    want = exact_shapley(lambda masks: model(image * masks[:, blocks]), 16)
    torch.testing.assert_close(got, want[:, blocks].float(), atol=1e-5, rtol=0)


def test_resnet_patches(pretrained, tmp_path, capsys):
    pytest.importorskip("timm")
    pretrained("timm/resnet18.a1_in1k")
    main = runpy.run_path(str(EXAMPLES / "resnet_patches.py"))["main"]
    main(["--grid", "2", "--output", str(tmp_path / "cat.png")])
    headline = capsys.readouterr().out.splitlines()[0]
    assert "cat" in headline or "tabby" in headline
    assert headline.endswith("22 queries")
    assert imread(tmp_path / "cat.png").std() > 0.1
