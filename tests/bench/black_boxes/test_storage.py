from pathlib import Path

import pytest
import torch

from captum_gefa.storage.files import write_tree
from shapley_bench import black_boxes, datasets

HERE = Path(__file__).parent


def test_the_very_same_mlp_comes_back(tmp_path):
    dataset = datasets.load("monks")
    model = black_boxes.mlp(dataset, epochs=1)
    black_boxes.save(model, path := tmp_path / "mlp.safetensors")
    assert torch.equal(black_boxes.load(path)(dataset.test.x), model(dataset.test.x))
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut short"):
        black_boxes.load(path)


def test_files_of_version_1_still_load():
    mlp = black_boxes.load(HERE / "mlp_v1.safetensors")  # |x1 - x2| + 1
    assert mlp(torch.tensor([[2.0, 5], [4, 3]])).tolist() == [[4], [2]]
    vit = black_boxes.load(HERE / "vit_v1.safetensors")
    logits = vit(torch.linspace(0, 1, 48).view(1, 3, 4, 4))[0].tolist()
    assert logits == pytest.approx([-1.01229, 0.25137], abs=1e-4)


def test_a_newer_file_and_a_foreign_model_are_refused(tmp_path):
    write_tree(path := tmp_path / "new.safetensors", "shapley-bench black box", 2, {})
    with pytest.raises(ValueError, match="upgrade"):
        black_boxes.load(path)
    with pytest.raises(TypeError, match="must come from mlp"):
        black_boxes.save(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh()), path)
