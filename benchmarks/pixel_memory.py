"""Peak memory of the smoothed pixel mode at 299 x 299, with few queries and with the paper's.

The model is nearly free, so what is measured is the explainer. Each budget runs in a new
process. Exits with 1 if ten times the queries take over 1.2 times the memory.
"""

import argparse
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from captum_gefa import explain_image

SIDE = 299


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(queries):
    image = torch.rand(3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    before = peak_megabytes()
    explain_image(lambda x: x.std((1, 2, 3)), image, players="pixels", n_samples=queries, seed=0)
    return peak_megabytes(), peak_megabytes() - before


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=5000)
    args = parser.parse_args(argv)

    peaks = []
    for queries in (args.queries // 10, args.queries):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            peak, added = process.submit(measure, queries).result()
        bank = queries * SIDE**2 * 4 / 1e6
        print(
            f"{queries:6,} queries: peak {peak:.0f} MB, {added:.0f} MB of it for the run; "
            f"a bank of float32 weights would add {bank:,.0f} MB"
        )
        peaks.append(peak)
    print(f"ratio of peaks: {peaks[1] / peaks[0]:.2f}")
    return int(peaks[1] > 1.2 * peaks[0])


if __name__ == "__main__":
    sys.exit(main())
