"""The three tables of the GEFA paper, each as one command. See docs/paper.md."""

from shapley_bench.paper.command import main

__all__ = ["main"]
