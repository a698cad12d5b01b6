"""A cat beside a coffee: which superpixels speak for each, by a pretrained timm ResNet.

Both classes are explained from the same queries. The photographs come with scikit-image (CC0;
Stefan van der Walt and Rachel Michetti).
"""

import argparse
from pathlib import Path

import timm
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from skimage import data
from torchvision import transforms

from captum_gefa import explain_image

TARGETS = ["tabby", "espresso"]


def cat_and_coffee(side=176):
    picture = Image.new("RGB", (2 * side, side))
    for place, photograph in enumerate([data.chelsea(), data.coffee()]):
        picture.paste(ImageOps.fit(Image.fromarray(photograph), (side, side)), (place * side, 0))
    return picture


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=600)
    parser.add_argument("--output", type=Path, default=Path("output/resnet_image.png"))
    args = parser.parse_args(argv)

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    picture = cat_and_coffee()
    # The model's own transform would crop a square out of the middle.
    normalise = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    result = explain_image(
        model,
        picture,
        transforms.Compose([transforms.ToTensor(), normalise]),
        players="superpixels",
        n_superpixels=40,
        target=TARGETS,
        scale="log_probability",
        n_samples=args.queries,
        seed=0,
    )
    print(result)

    figure = Figure((12, 2.1), layout="compressed")
    original, *others = figure.subplots(1, 1 + len(TARGETS))
    original.imshow(picture)
    original.set_axis_off()
    for output, ax in enumerate(others):
        result.plot(output=output, ax=ax)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.output, bbox_inches="tight")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
