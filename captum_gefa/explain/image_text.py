"""Explaining the similarity of an image and a text in one call."""

from collections.abc import Sequence
from typing import Any, Unpack

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR, ONE_CALL
from captum_gefa.engine.options import Options
from captum_gefa.engine.runs.crossed import MOST_QUERIES, CrossedRun
from captum_gefa.engine.runs.sampling import SamplingRun
from captum_gefa.explain.budget import waitable
from captum_gefa.explain.image import explain_image
from captum_gefa.games.image.game import ImageModel
from captum_gefa.games.image.models import load_processor
from captum_gefa.games.image.players import find_segments
from captum_gefa.games.image.reading import is_list, named_images
from captum_gefa.games.image.with_text import ImageTextGame, StringCaption, TokenCaption
from captum_gefa.games.text.players import Players, check_text
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.keywords import SeededOptions, read_options, spelt_out
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.forms import as_given
from captum_gefa.models.modules import unwrapped
from captum_gefa.models.pipelines import Pipeline
from captum_gefa.result import Result
from captum_gefa.result.resuming import earlier_description
from captum_gefa.solve import solve


@documented(ONE_CALL, explain_image, ESTIMATOR)
@spelt_out
def explain_image_text(
    model: Any,
    image: Any,
    text: str | Sequence[str],
    processor: Any = None,
    *,
    players: Any = "patches",
    patch_size: int | tuple[int, int] | None = None,
    n_superpixels: int | None = None,
    baseline: Any = "blur",
    text_players: Players = "words",
    n_samples: int | None = None,
    batch_size: int | str = "auto",
    **options: Unpack[SeededOptions],
) -> Result:
    """Estimate how much each patch of an image and word of a text adds to their cosine similarity.

    Every encoded image is compared with every encoded text, for budgets up to 16,384. With
    `interactions=True`, `result.plot(player="dog")` shows the patches that go with that word.

    Parameters
    ----------
    model : Hugging Face model, or (encode_images, encode_texts)
        A model with `get_image_features` and `get_text_features`, such as CLIP or SigLIP. Or two
        functions that return one vector per row, from a batch of images and from a list of strings.
        A masked image or text that recurs is not encoded again.
    text : str or list of str
        Lists of images and texts are paired, and a single one goes with each of the other's. A text
        past the model's limit is refused.
    processor : Hugging Face processor or callable, optional
        By default it is loaded from where the model was. With two functions, it turns a PIL image
        into the first one's input; by default that gets the image at its own size, from 0 to 1.
    players : {"patches", "superpixels", "pixels"} or segmentation, default "patches"
        The image's players. A segmentation is a (height, width) map of integer ids, or an image
        file of them; negative ids are always present. Pixels are not smoothed.
    text_players : {"words", "tokens", "sentences"} or list of (start, end), default "words"
        The text's players; spans count characters. An absent one is removed, and special tokens
        stay.
    n_samples : int, optional
        {n_samples}
        A query encodes at most one image and one text.

    Returns
    -------
    Result
        `values` and `std_error` are (pairs, players): the image's players, then the text's.
        `plot()` draws the image above its caption.

    Examples
    --------
    >>> import torch
    >>> from captum_gefa import explain_image_text
    >>> encoders = (lambda x: x.mean((2, 3)), lambda texts: [["red" in t, 1, 1] for t in texts])
    >>> explain_image_text(encoders, torch.rand(3, 8, 8), "red cup", patch_size=4).values.shape
    torch.Size([1, 6])
    """
    settings, resume = read_options(n_samples, **options)
    pairs = _pairs(image, text)
    if pipeline := Pipeline.of(model):
        raise pipeline.refusal()
    if functions := isinstance(model, tuple | list):
        if len(model) != 2 or not all(map(callable, model)):
            raise TypeError("model must be two functions: (encode_images, encode_texts)")
        encode_image: Any = model[0]
        owner = getattr(encode_image, "__self__", None)
        vision = ImageModel(owner if callable(owner) else encode_image, processor)
        reader: Any = Model(model[1])
    else:
        model = unwrapped(model)
        processor = _processor(model, processor)
        encode_image, vision = model.get_image_features, ImageModel(model, processor)
        reader = TokenModel(model, processor.tokenizer, "remove", None)
    encoder = Model(encode_image, first=as_given)
    assumptions, games = Assumptions(encoder), []
    for (image_name, one), (text_name, words) in pairs:
        canvas = vision.canvas(image_name, one)
        segments = find_segments(canvas, players, patch_size, n_superpixels)
        caption = (
            StringCaption(reader, assumptions, words, text_players)
            if functions
            else TokenCaption(reader, assumptions, words, text_players, text_name)
        )
        masked = vision.masked(canvas, segments, baseline)
        games.append(ImageTextGame(encoder, assumptions, masked, caption, batch_size))
    crossed = _crosses(games, settings, resume)
    for game in games:
        game.crossed = crossed
    return solve(games, waitable(settings), resume, CrossedRun if crossed else SamplingRun)


def _crosses(games: list[ImageTextGame], options: Options, resume: Result | None) -> bool:
    """A run goes on as it was begun."""
    if earlier := earlier_description(resume, options.checkpoint):
        return bool(earlier.notes.get("crossed"))
    two_sided = all(own.image.active.any() and own.caption.active.any() for own in games)
    fits = (options.n_samples or 0) <= MOST_QUERIES
    return two_sided and fits and options.sampling == "stratified"


def _processor(model: Any, processor: Any) -> Any:
    if not all(hasattr(model, f"get_{side}_features") for side in ("image", "text")):
        raise TypeError(
            "model must have get_image_features and get_text_features, as CLIPModel does, or be "
            f"two functions (encode_images, encode_texts), not {type(model).__name__}"
        )
    if processor is None:
        processor = load_processor(model, "AutoProcessor", "processor")
    if not all(hasattr(processor, part) for part in ("image_processor", "tokenizer")):
        raise TypeError(
            "processor must hold an image processor and a tokenizer, as AutoProcessor's does, "
            f"not {type(processor).__name__}"
        )
    return processor


def _pairs(image: Any, text: Any) -> list[tuple[tuple[str, Any], tuple[str, str]]]:
    """Named images with named texts."""
    images = named_images(image)
    several = is_list(text)
    texts = [(f"text {i}", one) for i, one in enumerate(text)] if several else [("text", text)]
    for name, one in texts:
        check_text(name, one)
    count = max(len(images), len(texts))
    if not {len(images), len(texts)} <= {1, count}:
        raise ValueError(f"text has {len(texts)} entries for {len(images)} images")
    return [(images[i % len(images)], texts[i % len(texts)]) for i in range(count)]
