"""GEFA beside Captum's two Shapley samplers, at equal queries, against exact values.

Trains a small network on scikit-learn's digits. The players are the 16 blocks of 2 x 2 pixels,
and an absent block takes the mean training image's values.
"""

import argparse
from pathlib import Path

import torch
from captum.attr import KernelShap, ShapleyValueSampling
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

from captum_gefa import GEFA

N_PLAYERS = 16
BLOCKS = torch.arange(N_PLAYERS).view(1, 4, 4).repeat_interleave(2, 1).repeat_interleave(2, 2)


class Probabilities(nn.Module):
    """The network's class probabilities. It counts the rows that it is asked about."""

    def __init__(self, network):
        super().__init__()
        self.network, self.rows = network, 0

    def forward(self, images):
        self.rows += len(images)
        return self.network(images).softmax(1)


def train(images, labels):
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimiser.step()
    return Probabilities(network).eval()


def explain_each(method, n_samples, images, labels, baseline):
    """One call per digit. Only the class and the meaning of `n_samples` differ by method."""
    maps = [
        method.attribute(
            image[None],
            baseline,
            int(label),
            feature_mask=BLOCKS,
            n_samples=n_samples,
            perturbations_per_eval=4096,
        )
        for image, label in zip(images, labels, strict=True)
    ]
    return torch.cat(maps)


def compare(model, exact, permutations, *problem):
    """Print each method's queries and error, and return its maps and error."""
    queries = permutations * N_PLAYERS + 1
    budgets = {ShapleyValueSampling: permutations, KernelShap: queries, GEFA: queries}
    results = {}
    for method, n_samples in budgets.items():
        model.rows = 0
        maps = explain_each(method(model), n_samples, *problem)
        error = float((maps - exact).square().sum() / exact.square().sum())
        print(f"{method.__name__:<22}{model.rows // len(exact):>8}{error:>12.2e}")
        results[method.__name__] = maps, error
    return results


def draw(images, exact, results, queries):
    """A row per digit: its exact values, and how far each method is from them."""
    figure = Figure(figsize=(11, 2 * len(images) + 0.8), layout="constrained")
    figure.suptitle(
        f"Shapley values of 16 blocks, and each method's error within {queries} queries"
    )
    grid = figure.subplots(len(images), 2 + len(results), squeeze=False)
    errors = torch.stack([maps - exact for maps, _ in results.values()], 1)[: len(images)]
    largest, worst = float(exact[: len(images)].abs().max()), float(errors.abs().max())
    for row, image, values, misses in zip(grid, images, exact, errors, strict=False):
        row[0].imshow(image.numpy(), cmap="gray_r")
        truth = row[1].imshow(values.numpy(), cmap="RdBu_r", vmin=-largest, vmax=largest)
        for ax, miss in zip(row[2:], misses, strict=True):
            error = ax.imshow(miss.numpy(), cmap="PuOr_r", vmin=-worst, vmax=worst)
    titles = ["digit", "exact values", *(f"{k}\nerror {e:.1e}" for k, (_, e) in results.items())]
    for ax, title in zip(grid[0], titles, strict=True):
        ax.set_title(title, fontsize=10)
    for ax in grid.flat:
        ax.set(xticks=[], yticks=[])
    figure.colorbar(truth, ax=grid[:, 1], shrink=0.6, label="Shapley value")
    figure.colorbar(error, ax=grid[:, 2:], shrink=0.6, label="estimate less exact value")
    return figure


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="three digits and one budget")
    parser.add_argument("--output", type=Path, default=Path("output/demo.png"))
    args = parser.parse_args(argv)

    torch.manual_seed(0)
    digits = load_digits()
    images, labels = torch.tensor(digits.images / 16).float(), torch.tensor(digits.target)
    model = train(images[:1400], labels[:1400])
    accuracy = (model(images[1400:]).argmax(1) == labels[1400:]).float().mean()
    print(f"Trained on 1,400 digits; accuracy on the other {len(images) - 1400}: {accuracy:.1%}")

    shown = slice(1400, 1403 if args.quick else 1420)
    problem = images[shown], labels[shown], images[:1400].mean(0, keepdim=True)
    exact = explain_each(GEFA(model), 2**N_PLAYERS, *problem)
    print(f"Exact values for {len(exact)} of those, from all {2**N_PLAYERS:,} coalitions each.")
    print("Error is the squared distance from them, over their own squared size.\n")
    print(f"{'method':<22}{'queries':>8}{'error':>12}")
    for permutations in (25,) if args.quick else (8, 25):
        results = compare(model, exact, permutations, *problem)
        print()

    args.output.parent.mkdir(parents=True, exist_ok=True)
    draw(images[shown][:3], exact, results, permutations * N_PLAYERS + 1).savefig(args.output)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
