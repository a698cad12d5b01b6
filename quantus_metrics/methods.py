"""Which method a call of `explain_func` means, and which of its keywords are that method's."""

import inspect
import re
from typing import Any

import captum_gefa
from captum_gefa._warn import warn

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
