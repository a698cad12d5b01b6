"""On a dog beside a cat, do the signs flip with the target class? GEFA beside GEEX.

Each picture is two Oxford-IIIT Pet photographs drawn at random, the dog on the left. The targets
are the dog breed and the cat breed that ResNet-18 finds likeliest, on the probability scale,
with the blurred picture as the baseline. The signs flip if each class gets a positive sum on its
own animal's half and a negative sum on the other's. Exits with 1 unless GEFA's do so on most.
"""

import argparse
import csv
import os
import random
import sys
from pathlib import Path

import timm
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from torchvision.transforms.functional import normalize, to_tensor

from captum_gefa import GEEX, explain_image, plots
from captum_gefa.games.image.blur import blur

SIDE, PATCH = 160, 40
#: ImageNet's breeds of dog and of house cat.
DOGS, CATS = slice(151, 269), slice(281, 286)


def pictures(folder, count, seed):
    with open(folder / "labels.csv", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    draw = random.Random(seed)
    dogs, cats = ([row["file"] for row in rows if row["species"] == s] for s in ("dog", "cat"))
    for _ in range(count):
        picture = Image.new("RGB", (2 * SIDE, SIDE))
        for place, files in enumerate([dogs, cats]):
            with Image.open(folder / draw.choice(files)) as photograph:
                picture.paste(ImageOps.fit(photograph, (SIDE, SIDE)), (place * SIDE, 0))
        yield picture


def gefa(model, image, targets, queries, players):
    """(targets, height, width): each player's value, shared evenly among its pixels."""
    side = {"patch_size": PATCH} if players == "patches" else {}
    result = explain_image(
        model, image, False, players=players, **side, target=targets, n_samples=queries, seed=0
    )
    return result.attributions[0, :, 0] / side.get("patch_size", 1) ** 2


def geex(model, image, targets, queries, players):
    """The same for GEEX, whose features are always pixels. One run serves both classes."""
    explainer = GEEX(lambda images: model(images).softmax(1)[:, targets])
    maps = explainer.attribute(
        image[None], blur(image)[None], n_samples=queries, perturbations_per_eval=8, seed=0
    )
    return maps[0].sum(1)


def flips(maps):
    """Print each class's sum over each half, and say whether the signs flip."""
    sums = torch.stack([half.sum((1, 2)) for half in maps.chunk(2, dim=2)], 1).flatten()
    flipped = sums.sign().tolist() == [1, -1, -1, 1]
    print(*(f"{total:+11.3f}" for total in sums.tolist()), "   yes" if flipped else "   no")
    return flipped


def draw(rows, path):
    figure = Figure((15, 1.7 * len(rows)), layout="compressed")
    for axes, (picture, maps) in zip(
        figure.subplots(len(rows), 4, squeeze=False), rows, strict=True
    ):
        for ax, (title, heat) in zip(axes, maps.items(), strict=True):
            plots.overlay(picture, heat, label="per pixel", ax=ax).set_title(title)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    parser.add_argument("--pictures", type=int, default=8)
    parser.add_argument("--players", choices=["patches", "pixels"], default="patches")
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="draws the photographs")
    parser.add_argument("--output", type=Path, default=Path("output/dog_and_cat.png"))
    args = parser.parse_args(argv)

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    counts, rows = {"GEFA": 0, "GEEX": 0}, []
    print("                 target: dog             target: cat")
    print("           dog's half  cat's half  dog's half  cat's half    flips")
    for number, picture in enumerate(pictures(args.data / "data/pets", args.pictures, args.seed)):
        image = normalize(to_tensor(picture), *(model.pretrained_cfg[k] for k in ("mean", "std")))
        logits = model(image[None])[0]
        targets = [breeds.start + int(logits[breeds].argmax()) for breeds in (DOGS, CATS)]
        rows.append((picture, {}))
        for name, explain in (("GEFA", gefa), ("GEEX", geex)):
            maps = explain(model, image, targets, args.queries, args.players)
            print(f"{number:3} {name} ", end=" ")
            counts[name] += flips(maps)
            rows[-1][1].update({f"{name}: dog": maps[0], f"{name}: cat": maps[1]})
    draw(rows, args.output)
    for name, count in counts.items():
        print(f"{name}: the signs flip on {count} of {args.pictures} pictures")
    return int(2 * counts["GEFA"] <= args.pictures)


if __name__ == "__main__":
    sys.exit(main())
