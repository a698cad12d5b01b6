"""Which patches of a photograph a pretrained Hugging Face ViT bases its prediction on.

The default photograph comes with scikit-image (CC0, Stefan van der Walt).
"""

import argparse
from pathlib import Path

from skimage import data
from transformers import AutoModelForImageClassification

from captum_gefa import explain_image


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/vit-base-patch16-224")
    parser.add_argument("--image", type=Path)
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--output", type=Path, default=Path("output/vit_image.png"))
    args = parser.parse_args(argv)

    model = AutoModelForImageClassification.from_pretrained(args.model)
    image = args.image or data.chelsea()
    # This ViT still recognises a blurred cat, which would leave little to share out.
    result = explain_image(
        model, image, patch_size=48, baseline="grey", n_samples=args.queries, seed=0
    )
    print(result)

    args.output.parent.mkdir(parents=True, exist_ok=True)
    result.plot().figure.savefig(args.output)
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
