"""What is explained: each work's model, inputs and game."""

import csv
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchmarks.learned_images import DEVIATION, MEAN, black_box, read_images
from captum_gefa import GEFA, explain_text
from captum_gefa.games.image.blur import blur

RESNET = "resnet18.a1_in1k"
VIT = "google/vit-base-patch16-224"
ATTRIBUTE = "GEFA.attribute"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@dataclass
class Case:
    """Inputs that are explained in one call."""

    #: The game as the peers get it: from rows, zero where absent, to one output each.
    forward: Callable[[Tensor], Tensor]
    #: (rows, players). For an image or a text, one row of ones.
    inputs: Tensor
    #: The same game through each of our public calls, by name: (queries, seed) -> values.
    calls: dict[str, Callable[[int, int], Tensor]]

    @property
    def n_players(self):
        return self.inputs.shape[1]


@dataclass
class Work:
    title: str
    model: nn.Module
    cases: list[Case]
    #: The least that the fastest peer's time over ours should be.
    target: float = 3.0
    #: The runs of a peer behind one error.
    seeds: int = 2
    #: A peer is given up at this many times the queries of another.
    slack: float = 1.1
    batch_sizes: tuple[int, ...] = (128, 64, 32, 16, 8)
    #: The model's time dwarfs the explainer's, so outputs are worth keeping.
    large: bool = True


class Probabilities(nn.Module):
    """A Hugging Face classifier that returns a tensor, as Captum needs."""

    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier

    def forward(self, images):
        return self.classifier(images).logits.softmax(1)


def mlp(args):
    """The table has 569 rows, so rows are drawn from it and given a little noise."""
    from sklearn.datasets import load_breast_cancer

    x, y = map(torch.tensor, load_breast_cancer(return_X_y=True))
    x = ((x - x.mean(0)) / x.std(0)).float()
    torch.manual_seed(0)
    layers = nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    model, count = nn.Sequential(*layers), args.inputs or 1000
    rows = x[torch.randint(len(x), (count,))] + 0.1 * torch.randn(count, 30)
    path = args.output / "mlp.pt"
    if not path.exists():  # kept, because training rounds differently with the number of threads
        torch.save(_trained(model, x, y).state_dict(), path)
    model.load_state_dict(torch.load(path))
    model, rows = _ready(model, args), rows.to(args.device)

    def forward(batch):
        return model(batch).softmax(1)[:, 1]

    title = f"{count:,} rows of a 30-feature MLP"
    cases = [Case(forward, rows, {ATTRIBUTE: attribute(forward, rows)})]
    sizes = (4096, 30, 15, 10, 5, 2, 1)
    return Work(title, model, cases, 2.0, slack=math.inf, batch_sizes=sizes, large=False)


def resnet(args):
    import timm

    model = _ready(nn.Sequential(timm.create_model(RESNET, pretrained=True), nn.Softmax(1)), args)
    side = 224 if args.full else 112
    images = _photographs(args, side, 4)
    cases = [image_case(model, image, side // 7) for image in images]
    return Work(f"ResNet-18 at {side} px, 49 patches", model, cases, **_effort(args))


def vit(args):
    if args.full:
        from transformers import AutoModelForImageClassification

        name, side = "ViT-B/16", 224
        model = _ready(AutoModelForImageClassification.from_pretrained(VIT), args)
        images = _photographs(args, side, 1, mean=0.5, deviation=0.5)
    else:
        name, side = "DINOv2-small", 196
        train = read_images(args.data / "data/imagenette", "train", side, per_class=20)
        model = _ready(black_box(*train, args.output), args)
        images = _photographs(args, side, 1)
    model = Probabilities(model).eval()
    cases = [image_case(model, image, side // 14) for image in images]
    options = {"seeds": 1, "batch_sizes": (32, 16, 8, 4)} | _effort(args)
    return Work(f"{name} at {side} px, 196 patches", model, cases, **options)


def text(args):
    """The file's first reviews of a given length."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(DISTILBERT)
    model = _ready(AutoModelForSequenceClassification.from_pretrained(DISTILBERT), args)
    with open(args.data / "data/text/amazon_polarity.csv", encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    low, high = (20, 200) if args.full else (20, 30)
    texts = [one for one in texts if low <= len(tokenizer.tokenize(one)) <= high]
    cases = [text_case(model, tokenizer, one) for one in texts[: _count(args, 3)]]
    # Padding makes one peer's query cost up to twice another's.
    options = {"slack": 2.0, "batch_sizes": (64, 32, 16, 8, 4)} | _effort(args)
    return Work(f"DistilBERT on reviews of {low} to {high} tokens", model, cases, **options)


def attribute(forward, inputs, **arguments):
    """Our Captum face, with its defaults and an automatic batch size."""
    explainer = GEFA(forward)

    def call(queries, seed):
        options = {"n_samples": queries, "perturbations_per_eval": "auto", "seed": seed}
        return explainer.attribute(inputs, **arguments, **options)

    return call


def image_case(model, image, patch_size):
    """The model's largest output, with absent patches blurred."""
    per_side = image.shape[-1] // patch_size
    index = torch.arange(image.shape[-1], device=image.device) // patch_size
    patches, baseline = index[:, None] * per_side + index, blur(image)

    label = int(model(image[None]).argmax())
    arguments = {"baselines": baseline[None], "target": label, "feature_mask": patches[None, None]}
    by_pixel = attribute(model, image[None], **arguments)

    def forward(masks):
        return model(torch.where(masks.bool()[:, None, patches], image, baseline))[:, label]

    def by_patch(queries, seed):
        return by_pixel(queries, seed)[:, 0, ::patch_size, ::patch_size].flatten(1)

    return Case(forward, image.new_ones(1, per_side**2), {ATTRIBUTE: by_patch})


def text_case(model, tokenizer, review):
    """The predicted class's probability, with absent tokens removed, as in the paper."""
    ids = torch.tensor(tokenizer(review).input_ids, device=model.device)
    label = int(model(ids[None]).logits.argmax())

    def forward(masks):
        kept = nn.functional.pad(masks.bool(), (1, 1), value=True)
        rows = nn.utils.rnn.pad_sequence([ids[row] for row in kept], batch_first=True)
        return model(rows, attention_mask=rows != 0).logits.softmax(1)[:, label]

    def one_call(queries, seed):
        options = {"players": "tokens", "target": label, "n_samples": queries, "seed": seed}
        return explain_text(model, review, tokenizer, **options).values

    ones = torch.ones(1, len(ids) - 2, device=model.device)
    return Case(forward, ones, {ATTRIBUTE: attribute(forward, ones), "explain_text": one_call})


def _trained(model, x, y):
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
    return model


def _photographs(args, side, count, mean=None, deviation=None):
    """Imagenette's first validation image of each class, normalised as for ImageNet by default."""
    count = _count(args, count)
    images, _ = read_images(args.data / "data/imagenette", "val", side, math.ceil(count / 10))
    if mean is not None:
        pixels = images * torch.tensor(DEVIATION)[:, None, None] + torch.tensor(MEAN)[:, None, None]
        images = (pixels - mean) / deviation
    return images[:count].to(args.device)


def _count(args, on_a_cpu):
    return args.inputs or (10 if args.full else on_a_cpu)


def _effort(args):
    return {"seeds": 4, "batch_sizes": (1024, 512, 256, 128, 64, 32)} if args.full else {}


def _ready(model, args):
    return model.eval().requires_grad_(False).to(args.device)


WORKS = {"mlp": mlp, "resnet": resnet, "vit": vit, "text": text}
