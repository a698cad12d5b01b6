"""Links, as `shap.Explainer` and `KernelExplainer` each spell them."""

from collections.abc import Callable
from typing import Any

import shap
from shap.utils._legacy import IdentityLink, convert_to_link
from shap.utils._legacy import Link as LegacyLink

from captum_gefa.engine.options import one_of
from captum_gefa.games.table.averaged import Link

NAMES = ("identity", "logit")


def as_link(link: Any, linearize: bool | None) -> Link | None:
    """None for the identity.

    Unless told, a function is linearized, as by `shap.Explainer`, and a name is not, as by
    `KernelExplainer`.
    """
    if isinstance(link, str):
        one_of("link", link, NAMES)
        link = convert_to_link(link)
    if link is shap.links.identity or isinstance(link, IdentityLink):
        return None
    if isinstance(link, LegacyLink):
        return Link(link.f, bool(linearize))
    if not callable(link):
        raise TypeError(f"link must be a function, 'identity' or 'logit', not {link!r}")
    return Link(link, linearize is None or linearize)


def link_function(link: Any) -> Callable[[Any], Any]:
    """What `shap.Explainer.link` holds."""
    return getattr(shap.links, link) if isinstance(link, str) else getattr(link, "f", link)
