"""Two figures without a peer: the time to import, and the paper's setting for images."""

import subprocess
import sys
from statistics import median

from benchmarks.speed.timing import timed
from captum_gefa import explain_image

IMPORT_TARGET = 0.3
_IMPORT = """
import time, captum.attr
start = time.perf_counter()
from captum_gefa import GEFA
print(time.perf_counter() - start)
"""


def import_time(args):
    command = [sys.executable, "-c", _IMPORT]
    seconds = median(float(subprocess.check_output(command)) for _ in range(args.rounds or 3))
    print(f"importing GEFA adds {seconds:.2f} s to captum.attr (target {IMPORT_TARGET} s)")
    return seconds <= IMPORT_TARGET


def paper(args):
    import timm

    model = timm.create_model("inception_v3.tv_in1k", pretrained=True)
    time_pixels(model.eval().to(args.device), 5000)
    return True


def time_pixels(model, queries):
    from skimage import data

    def explain(n_samples):
        return explain_image(model, data.chelsea(), players="pixels", n_samples=n_samples, seed=0)

    explain(max(queries // 20, 2))
    timing = timed(model, lambda: explain(queries))
    height, width = timing.values.attributions.shape[-2:]
    spent = int(timing.values.n_queries)
    print(f"InceptionV3, {height} x {width} pixels, {spent:,} queries: {timing.seconds:.1f} s")


EXTRAS = {"import": import_time, "paper": paper}
