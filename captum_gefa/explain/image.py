"""Explaining a model of images in one call."""

from collections.abc import Callable
from typing import Any, Unpack

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR, ONE_CALL
from captum_gefa.engine.runs.pixels import PixelRun
from captum_gefa.explain.budget import waitable
from captum_gefa.explain.ranking import run_type
from captum_gefa.games.image.game import ImageGame, ImageModel
from captum_gefa.games.image.models import class_names
from captum_gefa.games.image.players import find_segments
from captum_gefa.games.image.reading import is_batch, named_images
from captum_gefa.keywords import SeededOptions, read_options, spelt_out
from captum_gefa.models.pipelines import IMAGE, Pipeline
from captum_gefa.result import Result
from captum_gefa.solve import solve


@documented(ONE_CALL, ESTIMATOR)
@spelt_out
def explain_image(
    model: Callable[..., Any],
    image: Any,
    preprocess: Any = None,
    *,
    players: Any = "patches",
    patch_size: int | tuple[int, int] | None = None,
    n_superpixels: int | None = None,
    smoothing: float | None = None,
    baseline: Any = "blur",
    target: Any = None,
    scale: str | None = None,
    ranking: bool = False,
    n_samples: int | None = None,
    batch_size: int | str = "auto",
    stochastic: bool | None = None,
    **options: Unpack[SeededOptions],
) -> Result:
    """Estimate how much each patch, superpixel or segment of an image adds to a model's score.

    Needs the `vision` extra.

    Parameters
    ----------
    model : callable
        A Hugging Face, timm or torchvision classifier, a Hugging Face pipeline, or any module or
        function from an (n, channels, height, width) tensor to a score or a row of scores for each.
    image : path, PIL image, array or Tensor, or a list or batch of them
        Grey, RGB or RGBA, of any size, with channels first or last. Integers run to 255 (65,535 for
        uint16) and floats to 1. A photograph is turned as its EXIF tag says, and transparent parts
        lie on white.
    preprocess : callable, image processor, torchvision weights or False, optional
        From a PIL image to the model's input tensor, without randomness. By default a Hugging Face
        or timm model's own, and ImageNet's resize, crop and normalisation for torchvision. Any
        other model, also one that wraps these, gets the image at its own size, from 0 to 1. False
        says that `image` and `baseline` are already on the scale of the model's input.
    players : {"patches", "superpixels", "pixels"} or segmentation, default "patches"
        What gets a value. A segmentation is a (height, width) map of integer ids, or an image file
        of them, at the size of the image or of the model's input; negative ids are always present.
        For several images, give one map for all or a list.
    patch_size : int or (height, width), optional
        In pixels of the model's input. The default gives 7 patches along the longer side.
    n_superpixels : int, optional
        About how many superpixels SLIC is to cut; 50 by default.
    smoothing : float, optional
        For `players="pixels"`: the blur of the masks, in pixels; by default 11 for an image of 299,
        as in the GEFA paper. Smoothed masks rank the pixels (`kind="ranking"`), and refuse
        `precision`, Bernoulli sampling and the linear and learned control variates. 0 gives Shapley
        values.
    baseline : "blur", colour or image, default "blur"
        What an absent player shows: the blurred image, a colour, or another image, stretched to
        this one's size. A colour is a name, "#rrggbb", a grey level or (r, g, b); numbers run to 1,
        or to 255 if they are integers and one is above 1. If the Result's `base_value` is near its
        `output`, the model sees through the blur: use a colour.
    target : int, str or list, optional
        The class, by number or name; by default the one predicted. For one image, a list explains
        several classes from the same queries. For several images, it has one entry for each.
    scale : {"probability", "log_probability", "logit"}, optional
        What is made of the model's logits; "logit" leaves its output alone. The default is the
        probability for the three libraries' classifiers, and any other model's own output.
    ranking : bool, default False
        {ranking}
        It does not take pixels.
    n_samples : int, optional
        {n_samples}
        Smoothed pixels get 5,000.

    Returns
    -------
    Result
        `values` and `std_error` are (images, [classes,] players). `result[i].attributions` repeats
        the values on the pixels of the model's input, and `plot()` draws them on the image.

    Examples
    --------
    >>> import torch
    >>> from captum_gefa import explain_image
    >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 2))
    >>> explain_image(model, torch.rand(3, 8, 8), patch_size=4, baseline="black").values.shape
    torch.Size([1, 4])
    """
    settings, resume = read_options(n_samples, **options)
    if pipeline := Pipeline.of(model):
        model = pipeline.bare_network(IMAGE)
        preprocess = pipeline.source.image_processor if preprocess is None else preprocess
    by_pixel = isinstance(players, str) and players == "pixels"
    if smoothing is not None and not by_pixel:
        raise ValueError("smoothing needs players='pixels'")
    run = run_type(ranking)
    if ranking and by_pixel:
        raise ValueError("ranking=True needs patches, superpixels or segments, not pixels")
    classifier, labels = ImageModel(model, preprocess, stochastic), class_names(model, preprocess)
    if pipeline:
        classifier.problem_type = pipeline.problem_type
    images = named_images(image)
    cuts, targets = [players], [target]
    if is_batch(image):
        cuts = _for_each("players", players, len(images), rank=2)
        targets = _for_each("target", target, len(images), rank=0)
    games = []
    for (name, one), cut, classes in zip(images, cuts, targets, strict=True):
        canvas = classifier.canvas(name, one)
        segments = find_segments(canvas, cut, patch_size, n_superpixels)
        masked = classifier.masked(canvas, segments, baseline)
        games.append(ImageGame(classifier, masked, labels, classes, scale, batch_size))
        games[-1].smooth(smoothing if by_pixel else 0)
    if len({len(game.target) if isinstance(game.target, list) else 0 for game in games}) > 1:
        raise ValueError("target must give every image one class, or lists of one length")
    if ranking and isinstance(games[0].target, list) and len(games[0].target) > 1:
        raise ValueError("ranking=True needs one target for each image, not a list of classes")
    if games[0].smoothing:
        return solve(games, settings, resume, PixelRun)
    return solve(games, waitable(settings, ranking), resume, run)


def _for_each(name: str, value: Any, n_images: int, rank: int) -> list[Any]:
    """A list as it is, and anything with at most `rank` axes once for each image."""
    if not isinstance(value, list | tuple) and getattr(value, "ndim", 0) <= rank:
        return [value] * n_images
    if n_images == 1 and len(value) > 1:  # a batch of one is one image
        return [value]
    if len(value) != n_images:
        raise ValueError(
            f"{name} has {len(value)} entries for {n_images} images; give one for each"
        )
    return list(value)
