"""An explainer's arguments in SHAP's own file format, which is a run of pickles."""

from typing import Any, BinaryIO

import shap
from shap._serializable import Deserializer, Serializer

from shap_adapters.links import NAMES

BLOCK, VERSION = "shap_adapters.GEFAExplainer", 0


def write_arguments(file: BinaryIO, arguments: dict[str, Any], savers: dict[str, Any]) -> None:
    """`savers` has SHAP's `model_saver` and `masker_saver`, by the name of their argument.

    By default both are pickled as the user gave them: SHAP's own `save` methods lose a frame's
    dtypes, and write pipelines that they cannot read.
    """
    apart = {name for name, saver in savers.items() if saver != ".save"}
    together = {name: value for name, value in arguments.items() if name not in apart}
    for name in NAMES:  # by name, since they are compiled in some releases
        if together["link"] is getattr(shap.links, name):
            together["link"], together["stock_link"] = None, name
    with Serializer(file, BLOCK, version=VERSION) as out:
        out.save("arguments", together)
        for name, saver in savers.items():
            out.save(name, *((arguments[name], saver) if name in apart else (None, None)))


def read_arguments(file: BinaryIO, loaders: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments. A loader is used if its argument was saved apart."""
    source = Deserializer(file, BLOCK, min_version=0, max_version=VERSION).__enter__()
    arguments = source.load("arguments")
    for name, loader in loaders.items():
        if name not in arguments and loader is None:
            raise ValueError(f"this explainer was saved with a {name}_saver; pass a {name}_loader")
        if name in arguments and loader is not None:
            raise ValueError(f"this explainer was saved with no {name}_saver; drop {name}_loader")
        arguments.setdefault(name, source.load(name, loader))
    source.__exit__(None, None, None)  # not `with`: after an error it would read on, and hide it
    if "stock_link" in arguments:
        arguments["link"] = getattr(shap.links, arguments.pop("stock_link"))
    return arguments
