"""Explain a pretrained ResNet-18 on a photograph, with square patches as players.

Needs the `vision` extra, and downloads timm/resnet18.a1_in1k (47 MB). The default photograph is
scikit-image's cat, Chelsea (Stefan van der Walt, CC0).
"""

import argparse
from pathlib import Path

import timm
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from skimage import data
from timm.data import ImageNetInfo, create_transform, resolve_model_data_config

from captum_gefa import GEFA
from captum_gefa.games.image.blur import blur
from captum_gefa.plots import overlay


def patches(side, per_side):
    """(side, side): each pixel's patch, row by row. It broadcasts over the channels."""
    index = torch.arange(side) * per_side // side
    return index[:, None] * per_side + index


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path)
    parser.add_argument("--grid", type=int, default=7, help="patches along each side")
    parser.add_argument("--queries", type=int, help="by default 20 per patch")
    parser.add_argument("--output", type=Path, default=Path("output/resnet_patches.png"))
    args = parser.parse_args(argv)
    if not 1 <= args.grid <= 224:
        parser.error("--grid must be from 1 to 224")
    try:
        photo = Image.open(args.photograph) if args.photograph else Image.fromarray(data.chelsea())
    except OSError as error:
        parser.error(str(error))

    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().to(device)
    prepare = create_transform(**resolve_model_data_config(network))
    image = prepare(ImageOps.exif_transpose(photo).convert("RGB"))[None].to(device)
    with torch.no_grad():
        target = int(network(image).argmax())

    result = GEFA(network).explain(
        image,
        baselines=blur(image, sigma=15),
        target=target,
        feature_mask=patches(image.shape[-1], args.grid),
        n_samples=args.queries,
        show_progress=True,
        seed=0,
    )

    name = ImageNetInfo().index_to_description(target).split(",")[0]
    print(
        f"{name}: logit {result.base_value.item():.2f} when blurred, {result.output.item():.2f} "
        f"when sharp; {result.n_queries.item()} queries"
    )
    for patch in result.values[0].argsort(descending=True)[:5].tolist():
        value, error = result.values[0, patch], result.std_error[0, patch]
        print(f"  row {patch // args.grid}, column {patch % args.grid}: {value:+.3f} ± {error:.3f}")

    figure = Figure(figsize=(6, 5), layout="constrained")
    overlay(image[0], result.attributions[0, 0], ax=figure.subplots()).set_title(f"{name} (logit)")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.output)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
