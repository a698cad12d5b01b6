"""ViT-Shapley and FastSHAP on Imagenette: their true error on held-out images.

    python -m benchmarks learned_images [--only ViTShapley|FastSHAP] [--bfloat16]

The black box is BONES's: a linear head on ViT-Tiny, here at 112 pixels and 49 patches. Training
images are cropped and mirrored anew in each epoch. Progress is kept in --output.
"""

import argparse
import csv
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import timm
import torch
from game_folder import default_folder
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from shap_adapters import FastSHAP, ViTShapley
from shapley_bench import black_boxes, datasets

BACKBONE, SIDE, PATCH = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 112, 16


def cropped(rows: list[Tensor]) -> Tensor:
    """From 65% of the side to all of it, anywhere, and mirrored half of the time."""
    n = len(rows)
    size, change = 0.65 + 0.35 * torch.rand(n, 1).sqrt(), torch.zeros(n, 2, 3)
    change[:, 0, 0], change[:, 1, 1] = size[:, 0] * torch.randn(n).sign(), size[:, 0]
    change[:, :, 2] = (1 - size) * (2 * torch.rand(n, 2) - 1)
    grid = functional.affine_grid(change, [n, 3, SIDE, SIDE], align_corners=False)
    return functional.grid_sample(torch.stack(rows), grid, "bilinear", "border", False)


def resnet(folder: Path) -> nn.Module:
    """A pretrained ResNet-18, cut down to the ten classes, for pixels from 0 to 1."""
    with open(folder / "classes.csv", newline="") as file:
        kept = [int(row["imagenet_index"]) for row in csv.DictReader(file)]
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).requires_grad_(False)
    whole, network.fc = network.fc, nn.Linear(network.fc.in_features, len(kept))
    network.fc.load_state_dict({name: own[kept] for name, own in whole.state_dict().items()})
    mean, spread = (torch.tensor(network.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    network.conv1.weight /= spread
    network.bn1.running_mean += (network.conv1.weight * mean).sum((1, 2, 3))
    return network


@contextmanager
def cpu_time(path: Path) -> Iterator[None]:
    """Add this block's CPU seconds to those of earlier, interrupted runs."""
    start = time.process_time()
    try:
        yield
    finally:
        before = json.loads(path.read_text()) if path.exists() else 0
        path.write_text(json.dumps(before + time.process_time() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=default_folder().parent / "data")
    parser.add_argument("--output", type=Path, default="output/learned_images")
    parser.add_argument("--only", choices=("ViTShapley", "FastSHAP"))
    parser.add_argument("--epochs", type=int, help="by default 14 and 6, of 1,000 images each")
    parser.add_argument("--test", type=int, default=40, help="held-out images")
    parser.add_argument(
        "--bfloat16", action="store_true", help="twice as fast on a CPU that has it"
    )
    arguments = parser.parse_args()
    (output := arguments.output).mkdir(parents=True, exist_ok=True)
    data = datasets.load("imagenette", folder=arguments.data, image_size=SIDE)
    model = black_boxes.vit(data, backbone=BACKBONE)
    large = datasets.load("imagenette", folder=arguments.data, image_size=160).train.x[:]
    loader = DataLoader(large, 16, shuffle=True, collate_fn=cropped)
    test = data.test.x[
        torch.randperm(len(data.test), generator=torch.Generator().manual_seed(0))[: arguments.test]
    ]
    shared = {"mixed_precision": arguments.bfloat16, "validation_coalitions": 4}
    recipes = {
        "ViTShapley": (ViTShapley(model), {"frozen_blocks": 12, "coalitions": 16}, 3e-5),
        "FastSHAP": (
            FastSHAP(
                model, groups=PATCH, link="softmax", surrogate=resnet(arguments.data / "imagenette")
            ),
            {"width": 8},
            1e-4,
        ),
    }
    print("| | CPU minutes | Error | An even split's | The reference's | Validation's |")
    for name in [arguments.only] if arguments.only else recipes:
        made, own, rate = recipes[name]
        with cpu_time(seconds := output / f"{name}.json"):
            made.fit(
                loader,
                data.validation.x[:64],
                seed=0,
                checkpoint=output / name,
                surrogate_settings=shared | {"epochs": 4, "learning_rate": rate},
                epochs=arguments.epochs or (14 if name == "ViTShapley" else 6),
                **shared | own | {"validation_coalitions": 8},
            )
        made.save(output / f"{name}.safetensors")
        check = made.check(test, model(test).argmax(1), n_samples=10 * (SIDE // PATCH) ** 2, seed=0)
        truth = check.reference.values
        even = (truth - truth.mean(1, keepdim=True)).square().sum() / truth.square().sum()
        print(
            f"| {name} | {json.loads(seconds.read_text()) / 60:.0f} | {check.error**2:.2f} | "
            f"{even:.2f} | {check.reference_noise**2:.2f} | {made.validation_error**2:.2f} |"
        )


if __name__ == "__main__":
    main()
