"""The models that the benchmark explains when you bring none."""

from shapley_bench.black_boxes.perceptron import mlp
from shapley_bench.black_boxes.storage import load, save
from shapley_bench.black_boxes.transformer import vit

__all__ = ["load", "mlp", "save", "vit"]
