"""The classifier of Table 1: loaded as it is, or fine-tuned in a way that survives a kill."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from captum_gefa._extras import require
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.storage.files import read_tree, write_tree
from captum_gefa.storage.fingerprints import digest
from quantus_metrics.training import _seeded
from shapley_bench.datasets import Split
from shapley_bench.paper.job import Job, Record

FORMAT, VERSION = "captum-gefa paper fine-tuning", 1
BATCH_SIZE, RATE, WARM_UP, CHECKPOINT_STEPS = 32, 2e-5, 0.06, 2000


def load_classifier(job: Job, train: Split) -> tuple[Any, Any]:
    """The model in eval mode on the job's device, and its tokenizer."""
    transformers, settings = require("transformers", "bench"), job.settings
    train = train.take(range(min(len(train), settings.train_reviews)))
    if settings.epochs and not len(train):
        raise ValueError(
            "there are no training reviews to fine-tune on; give --train-reviews above 0 and "
            "--data-folder with the publisher's train.csv, or --epochs 0 and a trained --model"
        )
    with _seeded(job.seed("head"), torch.device("cpu")):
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
        tuning = _FineTuning(model, tokenizer, train, job, digest(train.x, train.y))
        model.load_state_dict(job.fetch("model", tuning.run, tuning.key)["weights"])
        job.scratch("fine-tuning", tuning.key).unlink(missing_ok=True)
    return model.eval(), tokenizer


@dataclass(frozen=True)
class _FineTuning:
    """AdamW, with a linear warm-up and decay. Each step has its own seed."""

    model: Any
    tokenizer: Any
    train: Split
    job: Job
    key: str

    def run(self) -> Record:
        optimiser = torch.optim.AdamW(self.model.parameters(), RATE)
        batches, path = self._batches(), self.job.scratch("fine-tuning", self.key)
        done = 0
        if path.exists():
            saved = read_tree(path, FORMAT, VERSION)[1]
            state = {int(number): own for number, own in saved["optimiser"].items()}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
            self.model.load_state_dict(saved["weights"])
            done = saved["steps"]
        self.model.train()
        for step in self.job.progress(range(done, len(batches)), "Fine-tuning", "step"):
            pace = min((step + 1) / math.ceil(WARM_UP * len(batches)), 1 - step / len(batches))
            optimiser.param_groups[0]["lr"] = RATE * pace
            with _seeded(self.job.seed("step", step), self.job.device):
                self._step(optimiser, self.train.take(batches[step]))
            if (step + 1) % CHECKPOINT_STEPS == 0:
                tree = {"steps": step + 1, "optimiser": optimiser.state_dict()["state"]}
                write_tree(path, FORMAT, VERSION, tree | self._weights())
        self.model.zero_grad()
        return self._weights()

    def _batches(self) -> list[Tensor]:
        generator = torch.Generator().manual_seed(self.job.seed("order"))
        epochs = range(self.job.settings.epochs)
        orders = (torch.randperm(len(self.train), generator=generator) for _ in epochs)
        return [batch for order in orders for batch in order.split(BATCH_SIZE)]

    def _step(self, optimiser: torch.optim.Optimizer, batch: Split) -> None:
        device, limit = self.job.device, token_limit(self.model, self.tokenizer)
        inputs = self.tokenizer(
            batch.x, padding=True, truncation=True, max_length=limit, return_tensors="pt"
        )
        halves = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast("cuda" if halves else "cpu", torch.bfloat16, enabled=halves):
            logits = self.model(**inputs.to(device)).logits
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits.float(), batch.y.to(device)).backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        optimiser.step()

    def _weights(self) -> Record:
        weights = self.model.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise ValueError("fine-tuning diverged: the model's weights are no longer finite")
        return {"weights": weights}


def token_limit(model: Any, tokenizer: Any) -> int:
    """The paper's 512, or the model's own limit if that is less. Special tokens count."""
    return min(TokenModel(model, tokenizer, "remove", None).limit or 512, 512)
