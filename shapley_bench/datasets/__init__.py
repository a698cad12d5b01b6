"""The benchmark's data: published sets by name, and your own tables and images."""

from shapley_bench.datasets.dataset import Dataset, Split
from shapley_bench.datasets.images import Images
from shapley_bench.datasets.loading import NAMES, load

__all__ = ["NAMES", "Dataset", "Images", "Split", "load"]
