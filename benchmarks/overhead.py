"""What GEFA costs beyond the model, in time and memory.

time     ResNet-18 with 196 patches, against bare forward passes at the same batch size
budget   peak memory with 2,000 features, at 25,000 and at 250,000 queries
pixels   peak memory beyond ResNet-18's own, with 89,401 pixels as players and 5,000 queries
smoothed peak memory of `explain_image(players="pixels")` at 299 x 299, at 500 and at 5,000 queries

Needs the `vision` extra. Each memory figure comes from a new process (Linux or macOS).
"""

import argparse
import multiprocessing
import resource
import sys
import time

import torch
from torch import nn

from captum_gefa import GEFA, explain_image
from captum_gefa.games.image.blur import blur


def resnet_problem(side, device="cpu"):
    """The network, a photograph, its blurred copy and its class."""
    import timm
    from skimage import data

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().to(device)
    photo = torch.tensor(data.chelsea()).permute(2, 0, 1)[None] / 255
    photo = nn.functional.interpolate(photo, (side, side), mode="bilinear").contiguous()
    mean, std = (torch.tensor(network.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    image = ((photo - mean) / std).to(device)
    with torch.no_grad():
        return network, image, blur(image), int(network(image).argmax())


def seconds(work, device):
    start = time.perf_counter()
    work()
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def measure_time(args):
    network, image, baseline, target = resnet_problem(224, args.device)
    index = torch.arange(224) // 16
    patches, queries = index[:, None] * 14 + index, args.queries or 1000
    batch, bare = image.repeat(args.batch, 1, 1, 1), []

    def forward(images):
        # Bare passes take turns with GEFA's own, so a drift in the machine's speed hits both.
        bare.append(seconds(lambda: network(batch[: len(images)]), args.device))
        return network(images)

    def explain():
        GEFA(forward).attribute(image, baseline, target, None, patches, queries, args.batch, seed=0)

    with torch.no_grad():
        network(batch)
    ours = seconds(explain, args.device) - sum(bare)
    print(f"  {queries} queries: GEFA {ours:.2f} s, bare passes {sum(bare):.2f} s")
    print(f"time: {ours / sum(bare):.3f} times the bare passes (target: at most 1.10)")


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def peaks(model, x, batch, **arguments):
    """Peak memory after bare forward passes, and after the explanation."""
    with torch.no_grad():
        for _ in range(3):
            model(x.repeat_interleave(batch, 0))
    before = peak_megabytes()
    GEFA(model).attribute(x, perturbations_per_eval=batch, seed=0, **arguments)
    return before, peak_megabytes()


def table_peaks(queries):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2000, 64), nn.ReLU(), nn.Linear(64, 1)).eval()
    return peaks(model, torch.randn(1, 2000), 500, target=0, n_samples=queries)


def pixel_peaks(queries, batch):
    network, image, baseline, target = resnet_problem(299)
    pixels = torch.arange(299 * 299).view(299, 299)
    arguments = {"baselines": baseline, "target": target, "feature_mask": pixels}
    return peaks(network, image, batch, n_samples=queries, **arguments)


def smoothed_peaks(queries):
    image, before = torch.rand(3, 299, 299), peak_megabytes()
    explain_image(lambda x: x.std((1, 2, 3)), image, players="pixels", n_samples=queries, seed=0)
    return before, peak_megabytes()


def in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def measure_growth(name, measure, most):
    totals = []
    for queries in (most // 10, most):
        before, after = in_new_process(measure, queries)
        totals.append(after)
        print(f"  {queries:,} queries: peak {after:.0f} MB, {after - before:.0f} beyond the model")
    print(f"{name}: {totals[1] / totals[0]:.3f} times the peak memory (target: within 20%)")


def measure_pixels(args):
    before, after = in_new_process(pixel_peaks, args.queries or 5000, args.batch)
    print(f"pixels: {after - before:.0f} MB beyond the model's {before:.0f} (target: under 2,000)")


def main(argv=None):
    figures = {
        "time": measure_time,
        "budget": lambda args: measure_growth("budget", table_peaks, args.queries or 250_000),
        "pixels": measure_pixels,
        "smoothed": lambda args: measure_growth("smoothed", smoothed_peaks, args.queries or 5000),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=figures)
    parser.add_argument("--queries", type=int, help="instead of each figure's own budget")
    parser.add_argument("--batch", type=int, default=8, help="images in one call")
    parser.add_argument("--device", default="cpu", help="of the timing")
    args = parser.parse_args(argv)
    for name, measure in figures.items():
        if args.only in (None, name):
            measure(args)


if __name__ == "__main__":
    main()
