"""That training converges on images: FastSHAP and ViT-Shapley against exact values of 16 patches.

    python -m benchmarks learned_digits

The black box is a small ViT on scikit-learn's 8 x 8 digits. Training images are shifted, scaled and
turned a little, anew in each epoch; the held-out ones are not. Progress is kept in --output.
"""

import argparse
import time
from pathlib import Path

import timm
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from shap_adapters import FastSHAP, ViTShapley


def moved(images: Tensor) -> Tensor:
    changes = torch.randn(len(images), 2, 3) * torch.tensor([0.06, 0.06, 0.08])
    grid = functional.affine_grid(
        torch.eye(2, 3) + changes, list(images.shape), align_corners=False
    )
    warped = functional.grid_sample(images, grid, align_corners=False)
    return warped.where(torch.rand(len(images), 1, 1, 1) < 0.7, images)


def black_box(images: Tensor, labels: Tensor, path: Path) -> nn.Module:
    sizes = {"img_size": 8, "patch_size": 2, "in_chans": 1, "embed_dim": 48, "depth": 2}
    model = timm.create_model("vit_tiny_patch16_224", **sizes, mlp_ratio=2, num_classes=10)
    if not path.exists():
        optimiser = torch.optim.AdamW(model.parameters())
        rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=1500)
        for rows in torch.randint(len(images), (1500, 64)):
            optimiser.zero_grad()
            functional.cross_entropy(model(moved(images[rows])), labels[rows]).backward()
            optimiser.step()
            rates.step()
        torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path))
    return model.eval()


def errors(explainer: FastSHAP | ViTShapley, images: Tensor, n_samples: int) -> tuple[float, float]:
    """Over all classes: the network's, and an even split's."""
    check = explainer.check(images, n_samples=n_samples, seed=0)
    truth = check.reference.values
    return check.error**2, float(
        (truth - truth.mean(2, keepdim=True)).square().sum() / truth.square().sum()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default="output/learned_digits")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--test", type=int, default=20, help="held-out images")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(pixels))
    images, labels = pixels[order].float().view(-1, 1, 8, 8) / 16, labels[order]
    train, validation, test = images[:1500], images[1500:1700], images[1700:][: arguments.test]
    model = black_box(train, labels[:1500], arguments.output / "model.pt")
    loader = DataLoader(train, 32, shuffle=True, collate_fn=lambda rows: moved(torch.stack(rows)))
    recipe = {"epochs": arguments.epochs, "seed": 0}
    rates = {"learning_rate": 2e-3, "surrogate_settings": {"learning_rate": 2e-3}}
    print("| | CPU minutes | Error | An even split's | Validation's |\n|---|" + "--:|" * 4)
    for made, own in (
        (ViTShapley(model), rates),
        (FastSHAP(model, baselines=0, groups=2, link="softmax"), {}),
    ):
        start, name = time.process_time(), made.get_name()
        made.fit(loader, validation, checkpoint=arguments.output / name, **recipe, **own)
        minutes, (error, even) = (time.process_time() - start) / 60, errors(made, test, 2**16 + 32)
        own_word = made.validation_error**2
        print(f"| {name} | {minutes:.1f} | {error:.3f} | {even:.2f} | {own_word:.3f} |")


if __name__ == "__main__":
    main()
