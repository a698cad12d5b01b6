"""Which method a call of `explain_func` means, and whether the model and keywords suit it."""

import inspect
import re
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

import captum_gefa
from captum_gefa._warn import warn
from captum_gefa.storage.fingerprints import architecture, digest, named_modules

# Parts of the names of other methods, under which GEFA's values would mislead.
_OTHERS = re.compile(
    "fastshap|vitshap|kernelshap|deepshap|gradient|gradcam|saliency|deeplift|occlusion|ablation"
    "|permutation|deconv|lrp|^lime|smoothgrad|conductance|activation|influence|controlvar"
)
# What suites pass to `quantus.explain`.
_QUANTUS_KEYWORDS = re.compile(
    "abs|normalise(_func)?|pos_only|neg_only|img_size|nr_channels|reduce_axes|keepdims|baseline"
    "|n_steps|window|noise|num_samples|constant_value|return_shape|(gc_)?layer|layer_name"
    "|interpolate(_mode)?|(xai_lib|attributor|canonizer|composite)(_kwargs)?"
)
# Per trained explainer, the weights of the first model of each architecture that it was given.
_FIRST_SEEN: WeakKeyDictionary[Any, dict[str, set[str]]] = WeakKeyDictionary()


def chosen(method: str | None, explainer: Any) -> Any:
    """The class or the trained explainer."""
    name = re.sub("[^a-z]", "", str(method or "").lower())
    named = next((own for own in ("GEEX", "GEFA") if own.lower() in name), None)
    if explainer is None:
        if named is None and _OTHERS.search(name):
            raise ValueError(
                f"method={method!r} is neither GEFA nor GEEX; pass a trained explainer or a "
                "Captum class, as in functools.partial(explain_func, explainer=...)"
            )
        return getattr(captum_gefa, named or "GEFA")
    if not callable(getattr(explainer, "attribute", None)):
        raise TypeError(f"explainer must be a Captum attribution, not {explainer!r:.80}")
    kind = explainer if isinstance(explainer, type) else type(explainer)
    if named is not None and kind.__name__ != named:
        raise ValueError(
            f"method={method!r} does not name the explainer, a {kind.__name__}; give each method "
            "its own keywords with functools.partial(explain_func, explainer=...)"
        )
    return explainer


def own_options(method: str | None, explainer: Any, options: dict[str, Any]) -> dict[str, Any]:
    """`quantus.evaluate` hands the options of a method given as a dict to all that follow it."""
    taken = inspect.signature(explainer.attribute).parameters
    foreign = [name for name in options if _QUANTUS_KEYWORDS.fullmatch(name) and name not in taken]
    if method is None or not foreign:
        return options
    warn(f"{method} leaves out these options of quantus.explain: {', '.join(foreign)}")
    return {name: value for name, value in options.items() if name not in foreign}


def check_same_model(explainer: Any, model: Any) -> None:
    """Refuse a model whose weights differ from those that a trained explainer stands for.

    The model and the explainer's `forward_func` may wrap or copy each other. An explainer may
    have no `forward_func`, or see it changed in place, so the first model given is noted too.
    """
    if not isinstance(model, nn.Module):
        return
    roots = named_modules(getattr(explainer, "forward_func", None))
    given = first = {digest(weight) for weight in model.parameters()}
    known = given
    if roots != [model]:
        known = {digest(weight) for root in roots for weight in root.parameters()}
    related = known <= given or given <= known
    with suppress(TypeError):  # the explainer cannot be a key
        if related:
            first = _FIRST_SEEN.setdefault(explainer, {}).setdefault(architecture(model), given)
    if not related or given != first:
        raise ValueError(
            f"this {type(explainer).__name__} stands for a model with other weights, and cannot "
            "explain the one given. Randomisation metrics such as MPRT change the weights: they "
            "need an explainer that is built on the model it is given, as GEFA is"
        )
