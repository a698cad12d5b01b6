"""Train FastSHAP once for a scikit-learn digit classifier, then check it, refine it and save it.

The data is UCI's handwritten digits (E. Alpaydin and C. Kaynak), as scikit-learn ships it: 64
pixels and ten classes. Needs the `demo` extra.
"""

import argparse
import time
from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from captum_gefa.plots import overlay
from shap_adapters import FastSHAP


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("output"))
    parser.add_argument("--quick", action="store_true", help="train for 3 epochs, not 30")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    pixels, labels = load_digits(return_X_y=True)
    seen, unseen, seen_labels, _ = train_test_split(pixels / 16, labels, random_state=0)
    model = LogisticRegression(max_iter=500).fit(seen, seen_labels)
    digits = model.predict(unseen)

    explainer = FastSHAP(model, baselines=0).fit(seen, seed=0, epochs=3 if args.quick else 30)
    explainer.save(args.output / "fastshap_digits.safetensors")
    explainer = FastSHAP.load(args.output / "fastshap_digits.safetensors", model)

    start = time.perf_counter()
    predicted = explainer.explain(unseen, target=digits)
    print(f"Explained {len(unseen)} held-out digits in {time.perf_counter() - start:.3f} s")
    check = explainer.check(unseen[:40], digits[:40], seed=0)
    print(check)
    refined = explainer.refine(unseen[:1], digits[:1], n_samples=256, seed=0)
    print(refined)

    figure, axes = plt.subplots(1, 3, figsize=(11, 3), layout="constrained")
    results = {"FastSHAP, 1 query": predicted, "refined, 256": refined, "GEFA": check.reference}
    for ax, (title, result) in zip(axes, results.items(), strict=True):
        overlay(unseen[0].reshape(8, 8), result.values[0].view(8, 8), ax=ax).set_title(title)
    figure.savefig(args.output / "fastshap_digits.png", dpi=120)
    print(f"Wrote {args.output / 'fastshap_digits.png'}")


if __name__ == "__main__":
    main()
