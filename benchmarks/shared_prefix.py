"""Seconds for a call with an 800-token system prompt and 100 tokens of players, beside a commit.

Each side runs in a process of its own, with the same number of queries, and the script checks
that their values agree. The clone must hold the other commit.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
TARGET = 4
RULE = "Answer from the notes alone, keep it short, and say so when they do not tell. "
TOWNS = [
    "Oslo",
    "Rome",
    "Paris",
    "Dublin",
    "Vienna",
    "Madrid",
    "Berlin",
    "Boston",
    "Tokyo",
    "Cairo",
]


def timed(args):
    """With whichever `captum_gefa` comes first on the path."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import captum_gefa

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
    system = tokenizer.decode(tokenizer.encode(RULE * 100, verbose=False)[: args.system_tokens])
    notes = [f"The train on platform {k} goes to {town}." for k, town in enumerate(TOWNS)]
    call = {"fields": {"notes": notes}, "answer": " Dublin, and it leaves in ten minutes."}
    call |= {"model": model, "tokenizer": tokenizer, "seed": 0}
    prompt = system + "\n{notes}\nThe train on platform 3 goes to"
    captum_gefa.explain_generation(prompt="{notes}", n_samples=2, **call)  # loads the weights
    start, busy = time.perf_counter(), time.process_time()
    result = captum_gefa.explain_generation(prompt=prompt, n_samples=args.queries, **call)
    return {
        "seconds": time.perf_counter() - start,
        "cpu": time.process_time() - busy,
        "values": result.values[0, 0].tolist(),
        "errors": result.std_error[0, 0].tolist(),
        "package": captum_gefa.__file__,
    }


def side(folder, argv):
    command = [sys.executable, __file__, *argv, "--one-side"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(folder)})
    found = json.loads(printed.splitlines()[-1])
    assert Path(found["package"]).resolve().is_relative_to(Path(folder).resolve())
    return found


def main(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--commit", default="a332b6d")
    parser.add_argument("--queries", type=int, default=120)
    parser.add_argument("--system-tokens", type=int, default=800)
    parser.add_argument("--one-side", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if args.one_side:
        return print(json.dumps(timed(args)))

    archive = subprocess.check_output(["git", "archive", args.commit, "captum_gefa"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        theirs, ours = side(folder, argv), side(ROOT, argv)
    gaps = np.abs(np.subtract(ours["values"], theirs["values"]))
    assert (gaps <= 5 * np.hypot(ours["errors"], theirs["errors"]) + 1e-3).all(), gaps
    for name, own in ((args.commit, theirs), ("this tree", ours)):
        print(f"{name}: {own['seconds']:.1f} s, and {own['cpu']:.1f} s of CPU time")
    ratio = theirs["seconds"] / ours["seconds"]
    print(f"{ratio:.1f} times faster, at {args.queries} queries each")
    return int(ratio < TARGET)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
