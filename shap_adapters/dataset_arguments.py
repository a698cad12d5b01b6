"""A `GEFAExplainer` as the arguments of `explain_dataset`."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from captum_gefa.games.table.players import find_players
from shap_adapters.setting import Setting

_SAME = ("seed", "precision", "top_k", "top_by", "control_variate", "stochastic", "batch_size")


def dataset_arguments(
    setting: Setting, own: Mapping[str, Any], feature_names: Any, output_names: list[str] | None
) -> dict[str, Any]:
    """`own` are the constructor's. What would give another game is refused."""
    background, groups, outputs = setting.background, setting.groups, own["outputs"]
    if background is None:
        raise ValueError(
            "model is a GEFAExplainer whose masker is no table of rows; for texts and images, pass "
            "the model or the pipeline itself"
        )
    if isinstance(outputs, str) and outputs in (output_names or ()):
        outputs = (output_names or []).index(outputs)
    unusable = {
        "link": setting.link is not None,
        "keep_index": setting.keep_index,
        "groups": callable(groups),
        "outputs": not isinstance(outputs, Integral | None),
        "interactions": own.get("interactions"),
    }
    for name in filter(unusable.get, unusable):
        raise ValueError(f"model is a GEFAExplainer whose {name}= explain_dataset cannot follow")
    shape = tuple(background.rows.shape[1:])
    if len(shape) == 2 or not isinstance(groups, Mapping | None):
        players = find_players(groups, shape, feature_names)
        if groups is not None or players.group_names:
            groups, feature_names = players.of_element.reshape(1, *shape), players.group_names
    caps = [] if own["max_rows"] is None else [own["max_rows"]]
    if own["max_evals"] not in ("auto", None):
        caps.append(own["max_evals"] * background.rows.shape[0])
    return {name: own[name] for name in _SAME if name in own} | {
        "model": own["model"],
        "background": background,
        "feature_mask": groups,
        "feature_names": feature_names,
        "output_names": output_names,
        "target": outputs,
        "n_samples": min(caps, default=None),
    }
