"""Wall time to a given error: ours with its defaults, beside Captum's and SHAP's samplers.

Budgets come from untimed runs, which are kept in --output, so that the same command goes on after
an interruption. Times come from fresh runs. On a CPU, exits with 1 if a target is missed.
"""

import argparse
import os
import platform
import sys
from pathlib import Path

import torch

from benchmarks.speed.budgets import PERMUTATIONS, Judge, find_budgets
from benchmarks.speed.extras import EXTRAS
from benchmarks.speed.peers import PEERS, STANDARD
from benchmarks.speed.timing import Race
from benchmarks.speed.works import WORKS

INSIDE_TARGET = 0.9


def compare(work, args):
    """Print one work's figures, and return whether they meet the targets."""
    peers = [peer for peer in PEERS if peer is STANDARD or not args.no_other_peers]
    print(f"\n{work.title}; players: {[case.n_players for case in work.cases]}")
    work.seeds = args.seeds or work.seeds
    judge = Judge(work, args.output, args.permutations)
    print(
        f"reference: {judge.reference_budget:.0f} queries per player, "
        f"own error {judge.reference_error:.2g}"
    )
    try:
        found = find_budgets(judge, peers)
    finally:
        judge.save()
    race = None if args.budgets_only else Race(work, args.rounds or (2 if work.large else 15))
    met = True
    for permutations, budgets in found.items():
        print(f"error {judge.goal(permutations):.3g}, as with {permutations} permutations")
        reached = {name: budget for name, (budget, enough) in budgets.items() if enough}
        if race is None or "ours" not in reached:
            print_lines(budgets, {}, {})
            met &= "ours" in reached
            continue
        most = work.slack * min(reached[peer.name] for peer in peers if peer.name in reached)
        contenders = [peer for peer in peers if peer.name in reached and reached[peer.name] <= most]
        timings, best, calls = race.run(contenders, reached)
        print_lines(budgets, timings, race.batch_sizes)
        print(
            f"  {best} is fastest; its timed run's error is {judge.error(timings[best].values):.3g}"
        )
        on_cpu = args.device.type == "cpu"
        verdicts = [verdict(judge, *call, timings[best], on_cpu) for call in calls.items()]
        met &= any(verdicts)
    return met


def print_lines(budgets, timings, batch_sizes):
    for name, (budget, enough) in budgets.items():
        line = f"  {name:21}{'' if enough else 'more than '}{budget:.1f} queries per player"
        if timing := timings.get(name):
            line += f", {'more than ' if timing.values is None else ''}{timing.seconds:.3g} s"
            line += f", batch size {batch_sizes[name]}"
        print(line, flush=True)


def verdict(judge, name, ours, peer, on_cpu):
    """Print the figures of one of our calls, and return whether they meet the targets."""
    work, ratio, inside = judge.work, peer.seconds / ours.seconds, ours.inside / ours.seconds
    print(
        f"  {name}: {ours.seconds:.3g} s; its timed run's error is {judge.error(ours.values):.3g}"
    )
    print(f"    fastest peer's time over ours: {ratio:.2f} (target on a CPU: {work.target:g})")
    if on_cpu:
        target = f" (target {INSIDE_TARGET:.0%})" if work.large else ""
        print(f"    our time inside the model: {inside:.1%}{target}", flush=True)
    return ratio >= work.target and (inside >= INSIDE_TARGET or not work.large)


def hardware(device):
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else ()
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, threads: {torch.get_num_threads()}"


def parse(argv):
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--device", type=torch.device, default="cpu", help="cuda: full sizes, and the paper's run")
    add("--only", nargs="+", choices=[*WORKS, *EXTRAS])
    add("--permutations", type=int, nargs="+", choices=PERMUTATIONS, default=PERMUTATIONS)
    add("--inputs", type=int, help="rows, images or reviews, instead of each work's own number")
    add("--seeds", type=int, help="runs behind a peer's error; ours gets twice as many")
    add("--rounds", type=int, help="timed runs of the fastest peer, in turns with ours")
    add("--budgets-only", action="store_true", help="find the budgets and time nothing")
    add("--no-other-peers", action="store_true", help="compare with ShapleyValueSampling alone")
    add("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    add("--output", type=Path, default=Path("output/speed"))
    args = parser.parse_args(argv)
    if args.device.type not in ("cpu", "cuda"):
        parser.error(f"--device must be cpu or cuda, not {args.device}")
    args.full = args.device.type == "cuda"
    if args.full and not torch.cuda.is_available():
        parser.error("--device: torch finds no CUDA device")
    for name in ("inputs", "seeds", "rounds"):
        if getattr(args, name) is not None and getattr(args, name) < 1:
            parser.error(f"--{name} must be at least 1")
    args.only = args.only or [*WORKS, "import", *["paper"] * args.full]
    if set(args.only) & {"resnet", "vit", "text"} and not (args.data / "data").is_dir():
        parser.error(f"--data: {args.data} has no data/ folder; pass --data or set GEFA_DATA")
    return args


def main(argv=None):
    args = parse(argv)
    args.output /= args.device.type
    args.output.mkdir(parents=True, exist_ok=True)
    print(f"{hardware(args.device)}; torch {torch.__version__}")
    met = [compare(WORKS[name](args), args) for name in args.only if name in WORKS]
    if not args.budgets_only:
        met += [EXTRAS[name](args) for name in args.only if name in EXTRAS]
    return int(not args.full and not all(met))


if __name__ == "__main__":
    sys.exit(main())
