"""Which patches and which words make CLIP find a photograph and a caption alike.

The default photograph comes with scikit-image (CC0, Rachel Michetti).
"""

import argparse
from pathlib import Path

from skimage import data
from transformers import AutoModel

from captum_gefa import explain_image_text


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/clip-vit-base-patch32", help="name or folder")
    parser.add_argument("--image", type=Path)
    parser.add_argument("--text", default="a cup of coffee and a dog")
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--output", type=Path, default=Path("output/clip_image_text.png"))
    args = parser.parse_args(argv)

    model = AutoModel.from_pretrained(args.model)
    image = args.image or data.coffee()
    result = explain_image_text(model, image, args.text, n_samples=args.queries, seed=0)
    print(result)

    args.output.parent.mkdir(parents=True, exist_ok=True)
    result.plot().figure.savefig(args.output)
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
