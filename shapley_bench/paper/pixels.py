"""Table 2: the nAOPC of pixels in ImageNet images."""

from dataclasses import dataclass

from torch import Tensor

from captum_gefa.games.image.blur import PAPER_SIDE, PAPER_SIGMA, blur
from captum_gefa.storage.fingerprints import digest
from shapley_bench import datasets
from shapley_bench.paper import pixels_methods as methods
from shapley_bench.paper.job import Job, flag
from shapley_bench.paper.pixels_models import BlackBox, normalised, pretrained
from shapley_bench.paper.pixels_scoring import deletion_score, explain
from shapley_bench.paper.table import Measure, Table


@dataclass(frozen=True)
class Settings:
    model: str
    size: int = flag("the side of the images, in pixels", minimum=32)
    images: int = flag("images, each of another class", grows=True)
    queries: int = flag("queries per image and method", minimum=4)
    ig_steps: int = flag("steps of Integrated Gradients", minimum=2)
    step: int = flag("pixels deleted between two queries of nAOPC")
    seed: int = flag("fixes the sample and the masks", minimum=0)


PRESETS = {
    "small": Settings(
        "timm/resnet18.a1_in1k", size=112, images=20, queries=500, ig_steps=50, step=256, seed=0
    ),
    "paper": Settings(
        "torchvision/inception_v3",
        size=299,
        images=1000,
        queries=5000,
        ig_steps=50,
        step=500,
        seed=0,
    ),
}

PUBLISHED = {
    methods.VG: 0.4570,
    methods.IG: 0.8805,
    methods.PARTITION: 0.7753,
    methods.GEEX_NAME: 0.7952,
    methods.LITERAL: 0.8352,
    methods.LITERAL_CV: 0.8747,
    methods.RANDOM: 0.4003,
}
_METHODS = (
    methods.vanilla_gradient,
    methods.integrated_gradients,
    *methods.BLACK_BOX,
    methods.random,
)


def run(settings: Settings, job: Job) -> Table:
    images = imagenet(job)
    if settings.images > len(images):
        raise ValueError(f"--images is {settings.images:,}, and there are only {len(images):,}")
    network, first = pretrained(settings.model), normalised(images.x[:1])
    model = BlackBox(network, job.device)
    job.check_model(network, first, model(first.to(job.device)))
    scores: dict[str, list[float]] = {}
    queries: dict[str, list[int]] = {}
    right = 0
    for row in job.progress(range(settings.images), "Table 2", "image"):
        case = blurred_case(job, model, images.x[[row]])
        right += case.target == int(images.y[row])
        for method in _METHODS:
            for key, column in explain(job, case, method, f"image {row}").items():
                score = deletion_score(job, case, column.scores, settings.step)
                scores.setdefault(key, []).append(score)
                if column.queries:
                    queries.setdefault(key, []).append(column.queries)
    return Table(
        f"Table 2: {settings.model} on {settings.images:,} ImageNet images, {settings.size} px",
        [Measure("nAOPC", scores, PUBLISHED)],
        queries=queries,
        rankings=[methods.LITERAL, methods.LITERAL_CV, methods.RANKING],
        notes=[f"The predicted class is explained; it is the label for {right:,} of the images."],
    )


def imagenet(job: Job) -> datasets.Split:
    """All images in a seeded order, stretched to the size. Nothing is trained, so no split."""
    size, seed = job.settings.size, job.settings.seed
    data = datasets.load("imagenet", folder=job.data, image_size=size, crop=False, seed=seed)
    return data.test + data.validation + data.train


def blurred_case(job: Job, model: BlackBox, batch_of_one: Tensor) -> methods.Case:
    """The predicted class, against the paper's blur in proportion to the image."""
    settings, images = job.settings, normalised(batch_of_one)
    image, target = images[0].to(job.device), int(model.predict(images))
    baseline = blur(image, PAPER_SIGMA * settings.size / PAPER_SIDE)
    seed = job.seed(digest(image))
    return methods.Case(model, image, baseline, target, settings.queries, settings.ig_steps, seed)
