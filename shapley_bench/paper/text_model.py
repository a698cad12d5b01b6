"""The classifier of Table 1: loaded as it is, or fine-tuned in a way that survives a kill."""

import math
from collections.abc import Generator
from typing import Any

import torch
from torch import Tensor

from captum_gefa._extras import require
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.storage.fingerprints import digest
from captum_gefa.storage.migrations.fine_tuning import as_checkpoint
from captum_gefa.training import Loop, Position, seeded
from shapley_bench.datasets import Split
from shapley_bench.paper.job import Job, Record

BATCH_SIZE, RATE, WARM_UP = 32, 2e-5, 0.06


def load_classifier(job: Job, train: Split) -> tuple[Any, Any]:
    """The model in eval mode on the job's device, and its tokenizer."""
    transformers, settings = require("transformers", "bench"), job.settings
    train = train.take(range(min(len(train), settings.train_reviews)))
    if settings.epochs and not len(train):
        raise ValueError(
            "there are no training reviews to fine-tune on; give --train-reviews above 0 and "
            "--data-folder with the publisher's train.csv, or --epochs 0 and a trained --model"
        )
    with seeded(job.seed("head")):
        model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
            settings.model, output_loading_info=True
        )
    if model.config.num_labels < 2 or (loading["missing_keys"] and not settings.epochs):
        raise ValueError(
            f"--model: {settings.model} has no trained head for two or more classes; name a "
            "classifier, or fine-tune a base model with --epochs and --train-reviews"
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.model)
    model.to(job.device)
    if settings.epochs:
        drawn = set(loading["missing_keys"])  # these may differ with the release of torch
        base = {name: own for name, own in model.state_dict().items() if name not in drawn}
        job.check_weights("base", digest(base))
        key = digest(train.x, train.y)
        record = job.fetch("model", lambda: _fine_tune(model, tokenizer, train, job, key), key)
        model.load_state_dict(record["weights"])
        for name in ("training", "fine-tuning"):
            job.scratch(name, key).unlink(missing_ok=True)
    return model.eval(), tokenizer


def _fine_tune(model: Any, tokenizer: Any, train: Split, job: Job, key: str) -> Record:
    """AdamW, with a linear warm-up and decay."""
    device, epochs, limit = job.device, job.settings.epochs, token_limit(model, tokenizer)
    generator = torch.Generator().manual_seed(job.seed("order"))
    orders = [torch.randperm(len(train), generator=generator) for _ in range(epochs)]
    steps = math.ceil(len(train) / BATCH_SIZE)
    halves = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def batches(epoch: int) -> Generator[Tensor, None, None]:
        yield from orders[epoch].split(BATCH_SIZE)

    def loss(rows: Tensor, _: torch.Generator) -> Tensor:
        batch = train.take(rows)
        inputs = tokenizer(
            batch.x, padding=True, truncation=True, max_length=limit, return_tensors="pt"
        )
        with torch.autocast("cuda" if halves else "cpu", torch.bfloat16, enabled=halves):
            logits = model(**inputs.to(device)).logits
        return torch.nn.functional.cross_entropy(logits.float(), batch.y.to(device))

    def rate(at: Position) -> float:
        step, total = at.total_steps, epochs * steps
        return RATE * min((step + 1) / math.ceil(WARM_UP * total), 1 - step / total)

    options: dict[str, Any] = {"weight_decay": 0.01, "clip": 1.0}
    options["checkpoint"] = job.scratch("training", key)
    loop = Loop(model, batches, loss, rate, epochs=epochs, seed=job.seed("steps"), **options)
    if (earlier := job.scratch("fine-tuning", key)).exists():
        loop.restore(as_checkpoint(earlier, model, steps))
    loop.run("Fine-tuning", steps, job.show_progress)
    weights = model.state_dict()
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise ValueError("fine-tuning diverged: the model's weights are no longer finite")
    return {"weights": weights}


def token_limit(model: Any, tokenizer: Any) -> int:
    """The paper's 512, or the model's own limit if that is less. Special tokens count."""
    return min(TokenModel(model, tokenizer, "remove", None).limit or 512, 512)
