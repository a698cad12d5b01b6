"""Table 3: ROAR, ROAR-abs, KEAR and nAOPC on Cats vs Dogs."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa.storage.fingerprints import digest
from quantus_metrics.examples import Examples, Removal
from quantus_metrics.masks_alone import mask_accuracy
from quantus_metrics.ranking import rank, share_of
from quantus_metrics.retraining import Retraining
from shapley_bench import datasets
from shapley_bench.paper import pixels_methods as methods
from shapley_bench.paper.job import Job, Record, flag
from shapley_bench.paper.pixels_methods import DEFAULT, IG, LITERAL_CV, PARTITION, RANDOM, Case
from shapley_bench.paper.pixels_models import BlackBox, normalised
from shapley_bench.paper.pixels_scoring import Column, deletion_score, explain
from shapley_bench.paper.retraining_network import SplitTrainer, starting_network
from shapley_bench.paper.table import Measure, Table


@dataclass(frozen=True)
class Settings:
    model: str
    #: The beginnings of the names of the weights that training leaves alone.
    frozen: tuple[str, ...]
    size: int = flag("the side of the images, in pixels", minimum=32)
    black_box_images: int = flag("training images for the model that is explained", minimum=2)
    train: int = flag("training images to explain and edit", minimum=2, grows=True)
    validation: int = flag("images that choose the epoch; 0 takes the last", minimum=0)
    test: int = flag("test images", grows=True)
    queries: int = flag("queries per image and method", minimum=4)
    ig_steps: int = flag("steps of Integrated Gradients", minimum=2)
    step: int = flag("pixels deleted between two queries of nAOPC")
    epochs: int = flag("epochs of each training")
    learning_rate: float = flag("AdamW's highest rate", minimum=1e-9)
    repeats: int = flag("trainings on each edited dataset", grows=True)
    seed: int = flag("fixes the sample, the masks and the training", minimum=0)


PRESETS = {
    "small": Settings(
        model="timm/resnet18.a1_in1k",
        frozen=("conv1", "bn1", "layer1", "layer2"),
        size=64,
        black_box_images=2000,
        train=240,
        validation=0,
        test=160,
        queries=100,
        ig_steps=20,
        step=164,
        epochs=3,
        learning_rate=2e-3,
        repeats=3,
        seed=0,
    ),
    "paper": Settings(
        model="torchvision/efficientnet_b0",
        frozen=(),
        size=224,
        black_box_images=2000,
        train=2000,
        validation=400,
        test=400,
        queries=5000,
        ig_steps=50,
        step=500,
        epochs=10,
        learning_rate=3e-4,
        repeats=5,
        seed=0,
    ),
}

#: The share of pixels that every edit leaves.
KEEP = 0.1
ROAR, ROAR_ABS, KEAR, NAOPC = "ROAR %", "ROAR-abs %", "KEAR %", "nAOPC x 100"
PUBLISHED = {
    ROAR: {IG: 77.20, PARTITION: 79.25, LITERAL_CV: 82.35, RANDOM: 71.30},
    ROAR_ABS: {IG: 62.80, PARTITION: 76.75, LITERAL_CV: 68.45, RANDOM: 71.30},
    KEAR: {IG: 89.60, PARTITION: 84.30, LITERAL_CV: 89.95, RANDOM: 71.30},
    NAOPC: {IG: 40.82, PARTITION: 39.56, LITERAL_CV: 40.79, RANDOM: 35.07},
}
_METHODS = {
    IG: methods.integrated_gradients,
    PARTITION: methods.partition_shap,
    LITERAL_CV: methods.literal,
    DEFAULT: methods.default,
    RANDOM: methods.random,
}


def run(settings: Settings, job: Job) -> Table:
    dataset = datasets.load(
        "cats_dogs", folder=job.data, image_size=settings.size, seed=settings.seed
    )
    train, validation, test = (
        _images(getattr(dataset, name), getattr(settings, name), f"--{name}")
        for name in ("train", "validation", "test")
    )
    seen = _images(dataset.train, settings.black_box_images, "--black-box-images")
    trainer = SplitTrainer(
        starting_network(settings.model, 2, settings.frozen, job.device),
        pretrained=True,
        epochs=settings.epochs,
        learning_rate=settings.learning_rate,
        n_validation=settings.validation,
    )
    model = BlackBox(_fine_tuned(job, trainer, seen + validation), job.device)
    whole = train + validation + test
    x, y = whole.x, whole.y
    job.check_model(trainer.network, x[:2], model(x[:2].to(job.device)))
    tested = torch.arange(len(y)) >= len(y) - settings.test
    # The predicted classes, so that no label of a test image reaches its mask.
    targets = model.predict(x)
    examples = Examples(x, Removal(0.0), None, channel_first=True)
    retraining = Retraining(examples, y.numpy(), tested, trainer, settings.seed)
    scores: dict[str, dict[str, Any]] = {name: {} for name in PUBLISHED}
    queries, leaks = {}, {}
    for key in _METHODS:
        columns, scores[NAOPC][key] = _explained(job, key, model, x, targets, tested)
        queries[key] = [column.queries for column in columns if column.queries]
        maps = torch.stack([column.scores for column in columns])
        for protocol in job.progress((KEAR, ROAR, ROAR_ABS), f"{key}, retraining", "edit"):
            # Any random tenth is like any other, so one control serves the three protocols.
            kept = kept_pixels(maps, KEAR if key == RANDOM else protocol, job.seed("ties"))
            scores[protocol][key] = _retrained(job, retraining, kept)
            leaks[protocol, key] = mask_accuracy(kept, y, tested, x.shape[2:])
    accuracy = float((targets == y)[tested].float().mean())
    return Table(
        f"Table 3: {settings.model} on {len(y):,} images of Cats vs Dogs, {settings.size} px",
        [_measure(name, own) for name, own in scores.items()],
        queries={key: counts for key, counts in queries.items() if counts},
        rankings=[LITERAL_CV],
        notes=[
            f"The explained model is right on {accuracy:.1%} of the {settings.test} test images.",
            "An accuracy's interval allows for both the repeats and the test images.",
            "A logistic regression on the masks alone, without the pixels, scores as follows.",
            *(_listed(protocol, leaks) for protocol in (ROAR, ROAR_ABS, KEAR)),
        ],
    )


def kept_pixels(scores: Tensor, protocol: str, seed: int) -> Tensor:
    """(images, pixels) bool: the highest tenth (KEAR), the lowest (ROAR) or least (ROAR-abs)."""
    ranks = rank(scores.abs() if protocol == ROAR_ABS else scores, seed, 0)
    count = share_of(torch.tensor(scores.shape[1]), KEEP)
    return ranks < count if protocol == KEAR else ranks >= scores.shape[1] - count


def _images(split: datasets.Split, count: int, name: str) -> datasets.Split:
    """The first images of a split, which is shuffled and holds the classes evenly."""
    if count > len(split):
        raise ValueError(f"{name} is {count:,}, and that split has only {len(split):,} images")
    return datasets.Split(normalised(split.x[:count]), split.y[:count])


def _fine_tuned(job: Job, trainer: SplitTrainer, seen: datasets.Split) -> nn.Module:
    def make() -> Record:
        return {"weights": dict(trainer(seen.x, seen.y, job.seed("black box")).state_dict())}

    network = copy.deepcopy(trainer.network)
    network.load_state_dict(job.fetch("model", make, seen.x, seen.y)["weights"])
    return network


def _explained(
    job: Job, key: str, model: BlackBox, x: Tensor, targets: Tensor, tested: Tensor
) -> tuple[list[Column], list[float]]:
    """One method's scores for every image, and 100 times its nAOPC for each test image."""
    settings, columns, naopc = job.settings, [], []
    for row in job.progress(range(len(x)), key, "image"):
        image, seed = x[row].to(job.device), job.seed(digest(x[row]))
        target, blank = int(targets[row]), torch.zeros_like(image)
        case = Case(model, image, blank, target, settings.queries, settings.ig_steps, seed)
        columns.append(explain(job, case, _METHODS[key], f"image {row}")[key])
        if tested[row]:
            naopc.append(100 * deletion_score(job, case, columns[-1].scores, settings.step))
    return columns, naopc


def _retrained(job: Job, retraining: Retraining, kept: Tensor) -> np.ndarray:
    """(repeats, test images): 100 where the model that was trained on the kept pixels is right."""

    def make(repeat: int) -> Record:
        return {"correct": torch.from_numpy(retraining.correct(kept, repeat))}

    edit = digest(retraining.examples.inputs, retraining.tested, kept)
    repeats = range(job.settings.repeats)
    records = [job.fetch("retrained", partial(make, i), edit, i) for i in repeats]
    return 100.0 * np.stack([record["correct"].numpy() for record in records])


def _measure(name: str, scores: dict[str, Any]) -> Measure:
    return Measure(name, scores, PUBLISHED[name], name not in (KEAR, NAOPC), digits=1)


def _listed(protocol: str, leaks: dict[tuple[str, str], float]) -> str:
    scores = (f"{key} {100 * leaks[protocol, key]:.1f}" for key in _METHODS)
    return f"{protocol}: {', '.join(scores)}."
