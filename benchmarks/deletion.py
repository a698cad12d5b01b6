"""What a deletion curve costs: NAOPC against bare forward passes, and against PixelFlipping.

All three run ResNet-18 on the same number of 224 x 224 images per curve. Both metrics remove the
same pixels at each step, which is checked. The machine's speed drifts, so a bare pass of the same
size is timed before each of NAOPC's own. The metrics take turns, and ratios are medians.

Needs the `quantus` and `vision` extras.
"""

import argparse
import statistics

import numpy as np
import quantus
import torch
from overhead import resnet_problem, seconds

from quantus_metrics import NAOPC

SIDE = 224


class Paced(torch.nn.Module):
    """The network. While `bare` is a list, each call first adds a bare pass's time to it."""

    def __init__(self, network, image, device):
        super().__init__()
        self.network, self.image, self.device, self.bare = network, image, device, None

    def forward(self, images):
        if self.bare is not None:
            batch = self.image.repeat(len(images), 1, 1, 1)
            self.bare.append(seconds(lambda: self.network(batch), self.device))
        return self.network(images)


def contenders(network, image, n_images, steps, device):
    """The two metrics as functions, on shifted copies of a photograph and random attributions."""
    x = torch.cat([image.roll(9 * i, -1) for i in range(n_images)])
    with torch.no_grad():
        y = network(x).argmax(1).cpu().numpy()
    order = np.tile(np.arange(SIDE**2, dtype=np.float32), (n_images, 1))
    a = np.random.default_rng(0).permuted(order, axis=1).reshape(n_images, 1, SIDE, SIDE)
    given = {"model": network, "x_batch": x.cpu().numpy(), "y_batch": y, "a_batch": a}
    ours = NAOPC(SIDE**2 // steps, 0.0)
    # PixelFlipping counts each channel, yet wants its step to divide the number of pixels.
    theirs = quantus.PixelFlipping(3 * SIDE**2 // steps, normalise=False, perturb_baseline=0.0)
    theirs.custom_preprocess = lambda **_: None

    def naopc():
        ours(**given)
        return np.array([curve.values[1:] for curve in ours.curves])

    def pixel_flipping():
        return np.array(theirs(**given, softmax=True, device=device))

    return naopc, pixel_flipping


def measure(network, image, n_images, steps, repeats, device):
    paced = Paced(network, image, device).eval()
    naopc, pixel_flipping = contenders(paced, image, n_images, steps, device)
    turns, curves = [], {}
    for _ in range(repeats):
        paced.bare = []
        both = seconds(lambda: curves.update(ours=naopc()), device)
        floor, paced.bare = sum(paced.bare), None
        theirs = seconds(lambda: curves.update(theirs=pixel_flipping()), device)
        turns.append((both - floor, floor, theirs))
    np.testing.assert_allclose(curves["ours"], curves["theirs"], atol=1e-3)
    (ours, floor, theirs), median = np.array(turns).T, statistics.median
    print(
        f"{n_images} x {steps} steps: NAOPC {median(ours):.2f} s; "
        f"{median(ours / floor):.2f} x bare passes ({median(floor):.2f} s; target 1.10); "
        f"{median(ours / theirs):.2f} x PixelFlipping ({median(theirs):.2f} s; target 1.00)",
        flush=True,
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--steps", type=int, help="by default 98 for one image, otherwise 14")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args(argv)
    if args.steps is not None and (args.steps < 1 or SIDE**2 % args.steps):
        parser.error(f"--steps must divide {SIDE**2}")
    network, image, _, _ = resnet_problem(SIDE, args.device)
    for n_images in args.images:
        steps = args.steps or (98 if n_images == 1 else 14)
        measure(network, image, n_images, steps, args.repeats, args.device)


if __name__ == "__main__":
    main()
