"""The black box of a user who brings none, or only names one."""

import os
from typing import Any

from captum_gefa._extras import require
from captum_gefa._warn import warn
from captum_gefa.storage.store import Store, named
from shapley_bench import black_boxes
from shapley_bench.datasets import Dataset
from shapley_bench.run.folder import release
from shapley_bench.run.progress import Progress

DEFAULTS = {
    "table": "mlp",
    "image": "vit_tiny_patch16_224",
    "text": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}


def is_name(model: Any) -> bool:
    return model is None or isinstance(model, str | os.PathLike)


def named_model(
    name: Any, dataset: Dataset, store: Store, progress: Progress, seed: int = 0
) -> tuple[Any, str]:
    """The model and a line about it. One that had to be trained is kept in the store."""
    name = os.fspath(name or DEFAULTS[dataset.kind])
    if dataset.kind == "text":
        return _text_classifier(name), name
    if (dataset.kind == "table") != (name.lower() == "mlp"):
        raise ValueError(
            f'model={name!r} does not fit {dataset.name}: "mlp" is for tables, and any other name '
            "is a pretrained ViT or text classifier. Pass a model of your own as an object"
        )
    name = DEFAULTS["image"] if name.lower() == "vit" else name
    line = "an MLP of two ReLU layers" if dataset.kind == "table" else f"a linear head on {name}"
    key = (dataset.fingerprint(), name, seed, release())
    # A folder's weights may change under the same name.
    path = None if os.path.isdir(name) else store.path(named(f"{dataset.name} model", key))
    if path is not None and path.exists():
        try:
            return black_boxes.load(path), line
        except ValueError as error:
            warn(f"{error}; it is trained again")
    progress.say(f"training {line}")
    if dataset.kind == "table":
        model: Any = black_boxes.mlp(dataset, seed=seed)
    else:
        model = black_boxes.vit(dataset, backbone=name, seed=seed, show_progress=progress.shown)
    if path is not None:
        black_boxes.save(model, path)
    return model, line


def _text_classifier(name: str) -> tuple[Any, Any]:
    host = require("transformers", "bench")
    loader = host.AutoModelForSequenceClassification
    model, info = loader.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
    if info["missing_keys"]:
        raise ValueError(f"model {name!r} has no trained head for classifying text")
    return model.eval(), host.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
