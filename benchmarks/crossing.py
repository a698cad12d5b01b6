"""What crossing two encoders gains over pairing each image with one text, for equal encodings.

    python -m benchmarks crossing [PHOTO] [--model google/siglip-base-patch16-224] [--seeds 4]

The true values come from encoding all 1,024 images of 10 patches once, which takes minutes.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from game_folder import default_folder
from torch import Tensor

from captum_gefa import Result, explain_image_text
from captum_gefa.storage.fingerprints import digest

CAPTIONS = ("a black dog on grass", "a photo of a wet dog lying down", "two cats on a sofa")


def remembering(encode: Callable[..., Any]) -> Callable[..., Tensor]:
    """All runs share their encodings."""
    known: dict[str, Tensor] = {}

    def encoded(*rows: Tensor, **named: Tensor) -> Tensor:
        first = [*rows, *named.values()][0]
        keys = [digest(row) for row in first]
        if new := [k for k, key in enumerate(keys) if key not in known]:
            output = encode(
                *(own[new] for own in rows), **{n: own[new] for n, own in named.items()}
            )
            known.update(
                zip((keys[k] for k in new), getattr(output, "pooler_output", output), strict=True)
            )
        return torch.stack([known[key] for key in keys])

    return encoded


def errors(result: Result, truth: Result) -> list[float]:
    """Of the values and of the pairs of a patch and a word; then the coverage of each."""
    across = (0, slice(10), slice(10, None))
    misses = result.values - truth.values, (result.interactions - truth.interactions)[across]
    sizes = truth.values, truth.interactions[across]
    bars = result.std_error, result.interaction_std_error[across]
    shares = [
        float(m.square().sum() / t.square().sum()) for m, t in zip(misses, sizes, strict=True)
    ]
    return shares + [
        float((m.abs() <= 1.96 * s).double().mean()) for m, s in zip(misses, bars, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    photos = default_folder().parent / "data" / "imagenet" / "images"
    parser.add_argument("photo", nargs="?", default=photos / "n02099267_flat-coated_retriever.jpg")
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--output", type=Path, default=Path("output"))
    arguments = parser.parse_args()
    model = transformers.AutoModel.from_pretrained(arguments.model)
    for name in ("get_image_features", "get_text_features"):
        setattr(model, name, remembering(getattr(model, name)))
    processor = transformers.AutoProcessor.from_pretrained(arguments.model)
    explain = partial(
        explain_image_text,
        model,
        arguments.photo,
        processor=processor,
        patch_size=(112, 45),
        interactions=True,
    )
    truths = [explain(caption, n_samples=1024) for caption in CAPTIONS]
    assert all(truth.exact for truth in truths)
    arguments.output.mkdir(exist_ok=True)
    truths[0].plot(player="dog").figure.savefig(arguments.output / "crossing.png")
    print("| Images | Crossed | Values' error | Pairs' error | Coverage |\n|--:|---|--:|--:|--:|")
    for budget in (32, 64, 128):
        for crossed in (False, True):
            with patch("captum_gefa.explain.image_text._crosses", return_value=crossed):
                runs = torch.tensor(
                    [
                        errors(explain(caption, n_samples=budget, seed=seed), truth)
                        for caption, truth in zip(CAPTIONS, truths, strict=True)
                        for seed in range(arguments.seeds)
                    ]
                )
            (values, pairs), shares = runs[:, :2].log().mean(0).exp(), runs[:, 2:].mean(0)
            covered = ", ".join(f"{share:.0%}" for share in shares)
            print(f"| {budget} | {crossed} | {values:.2g} | {pairs:.2g} | {covered} |")


if __name__ == "__main__":
    main()
