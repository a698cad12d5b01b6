"""Everything to check on a GPU, without a network, data or an install of this project.

It runs the tests marked `gpu`, and then explains real architectures with random weights: queries
per second beside Captum's ShapleyValueSampling, and the share of our time inside the model.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import torch
from captum.attr import ShapleyValueSampling
from torch import nn

from captum_gefa import GEFA

ROOT = Path(__file__).parent.parent
#: The tests' limit, which leaves the figures three of the eight minutes.
TEST_SECONDS = 300
#: Captum is timed at its default of one copy of the batch in a call, and at this many.
COPIES = 49


@dataclass
class Work:
    name: str
    model: nn.Module
    inputs: torch.Tensor
    arguments: dict = field(default_factory=dict)


class Probabilities(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, inputs):
        outputs = self.network(inputs)
        return getattr(outputs, "logits", outputs).softmax(1)


def works(device):
    """One at a time, so that the card holds one model."""
    from torchvision import models
    from transformers import BertConfig, BertForSequenceClassification

    def ready(network):
        return Probabilities(network).eval().to(device)

    layers = nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    yield Work("MLP, 1,000 rows", ready(nn.Sequential(*layers)), torch.randn(1000, 30).to(device))
    patches = torch.arange(49).view(1, 1, 7, 7).repeat_interleave(32, 2).repeat_interleave(32, 3)
    images, by_patch = torch.randn(8, 3, 224, 224).to(device), {"feature_mask": patches.to(device)}
    for name, n in (("resnet18", 1), ("resnet50", 8), ("vit_b_16", 8)):
        network = models.get_model(name)
        for layer in network.modules():  # a ViT's head starts at zero
            if isinstance(layer, nn.Linear):
                layer.reset_parameters()
        yield Work(f"{name}, {n} x 49 patches", ready(network), images[:n], by_patch)
    ids = torch.randint(1000, 30_000, (8, 64)).to(device)
    bert = BertForSequenceClassification(BertConfig())
    yield Work("BERT-base, 8 x 64 tokens", ready(bert), ids, {"baselines": 103})


def mark(device):
    """A moment in the device's own queue."""
    if device.type != "cuda":
        return time.perf_counter()
    (event := torch.cuda.Event(enable_timing=True)).record()
    return event


def timed(work, method, **options):
    """Queries per second, and the share of the time inside the model."""
    device, marks, rows = work.inputs.device, [], []

    def before(_, inputs):
        rows.append(len(inputs[0]))
        marks.append(mark(device))

    with (
        work.model.register_forward_pre_hook(before),
        work.model.register_forward_hook(lambda *_: marks.append(mark(device)), always_call=True),
    ):
        start = time.perf_counter()
        method(work.model).attribute(work.inputs, target=0, **work.arguments, **options).cpu()
        seconds = time.perf_counter() - start
    pairs = zip(marks[::2], marks[1::2], strict=True)
    inside = sum(a.elapsed_time(b) / 1000 if device.type == "cuda" else b - a for a, b in pairs)
    return sum(rows) / seconds, inside / seconds


def compare(work, n_samples=None):
    """A line of the table. Each call is timed after a run of its own, which loads the kernels."""
    calls = [
        (ShapleyValueSampling, {"n_samples": 2}),
        (ShapleyValueSampling, {"n_samples": 4, "perturbations_per_eval": COPIES}),
        (GEFA, {"n_samples": n_samples}),
    ]
    figures = [[timed(work, method, **options) for _ in range(2)][1] for method, options in calls]
    rates = " | ".join(f"{rate:,.0f}" for rate, _ in figures)
    return f"| {work.name} | {rates} | {figures[-1][1]:.0%} |"


def run_tests():
    """Those that need a package, a model or data that is not here are skipped."""
    tests = sorted(ROOT.glob("tests/**/test_*.py"))
    files = [str(path) for path in tests if "mark.gpu" in path.read_text("utf-8")]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *files]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "GEFA_SKIP_MISSING": "1"}
    try:
        return subprocess.run(command, cwd=ROOT, env=environment, timeout=TEST_SECONDS).returncode
    except subprocess.TimeoutExpired:
        print(f"\nthe tests were stopped after {TEST_SECONDS} s")
        return 1


def main():
    parser = argparse.ArgumentParser("python -m benchmarks gpu", description=__doc__)
    parser.add_argument("--no-tests", action="store_true", help="only the figures")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    print(f"{torch.cuda.get_device_name()}; torch {torch.__version__}", flush=True)
    failed = 0 if args.no_tests else run_tests()
    print(f"| Queries per second | Captum | Captum, {COPIES} at once | GEFA | Inside the model |")
    torch.manual_seed(0)
    for work in works(torch.device("cuda")):
        print(compare(work), flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
