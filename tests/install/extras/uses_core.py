"""What needs no extra, and the message for what does."""

import importlib

import torch

from captum_gefa import Result, shapley_values
from quantus_metrics import l1_distance
from shap_adapters import FastSHAP
from shap_adapters.classical import exact

result = shapley_values(lambda masks: masks.all(1), 4)
result.save("result.gefa")
Result.load("result.gefa").plot()
truth = exact(lambda masks: masks.all(1), 4).values[0]
assert l1_distance(result.values[0], truth) < 1e-9
rows = torch.randn(64, 4)
FastSHAP(torch.nn.Linear(4, 2)).fit(rows, epochs=1, show_progress=False).attribute(rows)

for module, name, extra in [
    ("shap_adapters", "GEFAExplainer", "shap"),
    ("quantus_metrics", "NAOPC", "quantus"),
    ("captum_gefa", "explain_dataset", "datasets"),
    ("shapley_bench", "Benchmark", "bench"),
]:
    message = "it ran"
    try:
        getattr(importlib.import_module(module), name)()
    except ImportError as error:
        message = str(error)
    assert f"[{extra}]" in message, f"{name}: {message}"
