"""ViT-Shapley and image FastSHAP on Imagenette: inclusion and exclusion AUC on held-out images.

The black box is DINOv2-small with a linear head. Progress is kept in --output, so the same command
goes on after an interruption; delete that folder to start afresh.

    python benchmarks/learned_images.py
"""

import argparse
import csv
import json
import os
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from shap_adapters import FastSHAP, ViTShapley

PATCH = 14
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def read_images(folder, split, side, per_class):
    """Normalised images, with the classes taking turns, and their labels."""
    with open(folder / "classes.csv", newline="") as file:
        classes = [row["wnid"] for row in csv.DictReader(file)]
    paths = [sorted((folder / split / name).iterdir())[:per_class] for name in classes]
    ordered = [path for turn in zip(*paths, strict=True) for path in turn]
    pixels = np.stack([ImageOps.fit(Image.open(p).convert("RGB"), (side, side)) for p in ordered])
    images = torch.from_numpy(((pixels / 255 - MEAN) / DEVIATION).astype(np.float32))
    return images.permute(0, 3, 1, 2).contiguous(), torch.arange(len(images)) % len(classes)


def black_box(images, labels, output):
    from transformers import Dinov2ForImageClassification

    model = Dinov2ForImageClassification.from_pretrained("facebook/dinov2-small", num_labels=10)
    model.eval().requires_grad_(False)
    if not (path := output / "head.pt").exists():
        from sklearn.linear_model import LogisticRegression

        tokens = torch.cat([model.dinov2(part).last_hidden_state for part in images.split(32)])
        features = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
        probe = LogisticRegression(C=0.01, max_iter=1000).fit(features.numpy(), labels.numpy())
        torch.save(
            {"weight": torch.tensor(probe.coef_), "bias": torch.tensor(probe.intercept_)}, path
        )
    model.classifier.load_state_dict(torch.load(path))
    return model


def resnet(folder):
    """A pretrained ResNet-18, cut down to the ten classes."""
    import timm

    with open(folder / "classes.csv", newline="") as file:
        kept = [int(row["imagenet_index"]) for row in csv.DictReader(file)]
    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    whole, network.fc = network.fc, torch.nn.Linear(network.fc.in_features, len(kept))
    network.fc.load_state_dict({name: own[kept] for name, own in whole.state_dict().items()})
    return network


def trained(name, model, images, args):
    """Train one explainer, or load it if that is done."""
    path = args.output / f"{name}.safetensors"
    shared = {"batch_size": 16, "min_steps": 0}
    surrogate = {**shared, "epochs": max(args.epochs // 2, 1), "validation_coalitions": 2}
    explainer = {**shared, "epochs": args.epochs, "coalitions": 4, "validation_coalitions": 8}
    if name == "ViT-Shapley":
        if path.exists():
            return ViTShapley.load(path, model)
        made = ViTShapley(model)
        surrogate |= {"frozen_blocks": 10, "learning_rate": 1e-5}
        explainer |= {"frozen_blocks": 12, "learning_rate": 3e-4}
    else:
        body = resnet(args.data)
        if path.exists():
            return FastSHAP.load(path, model, surrogate=body)
        made = FastSHAP(model, groups=PATCH, link="softmax", surrogate=body)
        surrogate |= {"learning_rate": 1e-4}
        explainer |= {"width": 8}
    with cpu_time(args.output, name):
        folder = args.output / name
        made.fit(images, seed=0, checkpoint=folder, surrogate_settings=surrogate, **explainer)
    made.save(path)
    return made


@contextmanager
def cpu_time(output, name):
    """Add this block's CPU seconds to those of earlier, interrupted runs."""
    path, start = output / f"{name}.seconds.json", time.process_time()
    try:
        yield
    finally:
        before = json.loads(path.read_text()) if path.exists() else 0
        path.write_text(json.dumps(before + time.process_time() - start))


def scores(name, values, model, images, targets, patches, output):
    """(images, 2): inclusion and exclusion AUC, judged by the black box with zeros as the fill."""
    from quantus_metrics import ExclusionAUC, InclusionAUC

    path = output / f"{name}.scores.json"
    done = json.loads(path.read_text()) if path.exists() else []
    for start in range(len(done), len(images), 10):
        rows = slice(start, start + 10)
        batch = {"x_batch": images[rows], "y_batch": targets[rows], "a_batch": values[rows]}
        batch = {key: tensor.numpy() for key, tensor in batch.items()}
        both = [
            kind(feature_mask=patches)(model=model, **batch)
            for kind in (InclusionAUC, ExclusionAUC)
        ]
        done += np.array(both, dtype=float).T.tolist()
        path.write_text(json.dumps(done))
    return np.array(done)[: len(images)]


def interval(samples):
    return f"{samples.mean():+.3f} ± {1.96 * samples.std(ddof=1) / len(samples) ** 0.5:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    parser.add_argument("--output", type=Path, default="output/learned_images")
    parser.add_argument("--grid", type=int, default=6, help="patches of 14 pixels along a side")
    parser.add_argument(
        "--epochs", type=int, default=4, help="of the explainers; surrogates take half"
    )
    parser.add_argument("--train", type=int, default=100, help="training images per class")
    parser.add_argument("--test", type=int, default=10, help="held-out images per class")
    args = parser.parse_args()
    args.data, side = args.data / "data" / "imagenette", args.grid * PATCH
    args.output.mkdir(parents=True, exist_ok=True)
    train, labels = read_images(args.data, "train", side, args.train)
    model = black_box(train, labels, args.output)
    explainers = {name: trained(name, model, train, args) for name in ("ViT-Shapley", "FastSHAP")}

    images, labels = read_images(args.data, "val", side, args.test)
    targets = model(images).logits.argmax(1)
    axis = (torch.arange(args.grid) - (args.grid - 1) / 2) ** 2
    random = torch.rand(len(images), args.grid**2, generator=torch.Generator().manual_seed(0))
    values = {"random": random, "centre first": 0.1 * random - (axis[:, None] + axis).flatten()}
    values |= {name: own.explain(images, target=targets).values for name, own in explainers.items()}
    patches = explainers["FastSHAP"].feature_mask[0, 0].numpy()
    table = {
        name: scores(name, own, model, images, targets, patches, args.output)
        for name, own in values.items()
    }
    accuracy = (targets == labels).float().mean()
    print(f"\n{len(images)} held-out images of {side} px; the black box gets {accuracy:.0%} right")
    print(f"{'':14}inclusion  exclusion  and less random's, with 95% intervals")
    for name, own in table.items():
        gains = "   ".join(map(interval, (own - table["random"]).T))
        print(f"{name:14}{own[:, 0].mean():9.3f}{own[:, 1].mean():11.3f}  {gains}")
    for name, own in explainers.items():
        minutes = json.loads((args.output / f"{name}.seconds.json").read_text()) / 60
        gains = "   ".join(map(interval, (table[name] - table["centre first"]).T))
        print(f"{name}: {minutes:.1f} CPU minutes of training, validation error", end=" ")
        print(f"{own.validation_error:.2f}; less centre first's: {gains}")


if __name__ == "__main__":
    main()
