"""A trained explainer's file: safetensors, with a versioned description of networks and game."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.engine.queries.game import sum_dtype
from captum_gefa.games.table.players import Players
from captum_gefa.storage.files import PathLike, read_tree, write_tree
from captum_gefa.storage.migrations.trained_explainer import upgraded
from shap_adapters.learned import networks, reference_modules, unet, vit
from shap_adapters.learned.black_box import BlackBox, model_of
from shap_adapters.learned.pictures import Pictures
from shap_adapters.learned.probes import Probes
from shap_adapters.learned.removal import (
    BaselineRemoval,
    MarginalRemoval,
    Removal,
    SurrogateRemoval,
)
from shap_adapters.learned.rows import Codec
from shap_adapters.learned.trained import Trained

FORMAT, VERSION = "captum-gefa trained explainer", 2

_NETWORKS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(networks.TableExplainer, networks.TableSurrogate, unet.UNet, unet.ImageSurrogate),
        *(reference_modules.ReferenceExplainer, reference_modules.ReferenceSurrogate),
        *(vit.ViTExplainer, vit.ViTSurrogate),
    )
}
_PLAIN = ("normalisation", "is_image", "output_names", "history", "error", "trust")
_GAME_FIELDS = ("base", "baseline", "background", "weights", "empty", "surrogate_link")


def save(trained: Trained, method: str, path: PathLike) -> None:
    removal, players, probes = trained.removal, trained.removal.players, trained.probes
    game = {name: getattr(removal, name) for name in _GAME_FIELDS if hasattr(removal, name)}
    if isinstance(removal, SurrogateRemoval):
        game["surrogate"] = _network_tree(removal.surrogate)
    tree = {
        "method": method,
        "network": _network_tree(trained.network),
        "game": {"name": removal.name, **game},
        "link": removal.link,
        "rows": vars(removal.box.codec.hashed(removal.references)),
        "probes": vars(probes) | {"turn": 0} if probes and probes.made_up else None,
        "outputs": {"shape": removal.box.output_shape, "probabilities": removal.box.probabilities},
        "mixes_rows": removal.box.mixes_rows,
        "pictures": trained.pictures.saved_refusal(),
        "preprocess": trained.pictures.sign(),
        "players": {
            "groups": removal.groups,
            "element_names": players.element_names,
            "group_names": players.group_names,
        },
        **{name: getattr(trained, name) for name in _PLAIN},
    }
    write_tree(path, FORMAT, VERSION, tree)


def load(
    path: PathLike, method: str, model: Any, device: torch.device, modules: Mapping[str, Any]
) -> Trained:
    tree = upgraded(*read_tree(path, FORMAT, VERSION))
    if tree.get("method") != method:
        raise ValueError(f"{path} holds a {tree.get('method')}, not a {method}")
    try:
        removal = _removal(tree, model, device, modules["surrogate"])
        network = _network(tree["network"], "network", modules["network"]).to(device)
        if isinstance(network, unet.UNet) and isinstance(removal, SurrogateRemoval):
            network.guide = removal.surrogate.feature_maps  # type: ignore[assignment]
        if isinstance(network, vit.ViTExplainer) and isinstance(removal, SurrogateRemoval):
            network.guide = removal.surrogate.alone  # type: ignore[assignment]
        probes = Probes(**tree["probes"]) if tree["probes"] else Probes.of_game(removal)
        trained = Trained(removal, network, probes=probes, **{name: tree[name] for name in _PLAIN})
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it has no {error}") from error
    refusal = tree["pictures"] or (
        "pass the model or preprocess= to load()" if model is None else None
    )
    trained.pictures = Pictures(
        model, own := modules["preprocess"], refusal if own is None else None
    )
    trained.pictures.check(tree.get("preprocess"))
    trained.check_model(everything=True)
    return trained


def load_strictly(module: nn.Module, state: Mapping[str, Tensor], name: str) -> None:
    """Take over these weights, or name every key that does not fit."""
    try:
        module.load_state_dict(state, assign=True)
    except RuntimeError as error:
        raise ValueError(f"{name} does not fit. {error}") from None
    module.float().eval().requires_grad_(False)


def _network_tree(network: Any) -> dict[str, Any]:
    return {
        "type": type(network).__name__,
        "config": network.config,
        "external": network.is_external,
        "state": network.state_dict(),
    }


def _network(tree: Mapping[str, Any], name: str, module: nn.Module | None) -> nn.Module:
    if tree["external"] != isinstance(module, nn.Module):
        raise ValueError(
            f"{name}: the explainer was made with a module of your own, so pass one like it"
            if tree["external"]
            else f"{name} is not needed: the file describes it"
        )
    body = {"body": copy.deepcopy(module)} if tree["external"] else {}
    with torch.device("meta"):
        network = _NETWORKS[tree["type"]](**tree["config"], **body)
    load_strictly(network, tree["state"], name)
    return network


def _removal(tree: Mapping[str, Any], model: Any, device: torch.device, module: Any) -> Removal:
    game, outputs = tree["game"], tree["outputs"]
    codec = Codec(**{**tree["rows"], "shape": tuple(tree["rows"]["shape"])})
    box = BlackBox(model_of(model), codec, tuple(outputs["shape"]), outputs["probabilities"])
    box.mixes_rows = tree["mixes_rows"]
    names = tree["players"]["element_names"], tree["players"]["group_names"]
    players = Players(tree["players"]["groups"].flatten().numpy(), (codec.shape,), *names)
    shared = (box, tree["link"], players, device)
    removal: Removal
    if game["name"] == "surrogate":
        removal = SurrogateRemoval(*shared)
        removal.surrogate = _network(game["surrogate"], "surrogate", module).to(device)
        removal.surrogate_link = game["surrogate_link"]
    elif model is None or module is not None:
        raise ValueError(f"this explainer plays a {game['name']} game: pass model=, not surrogate=")
    elif game["name"] == "baseline":
        removal = BaselineRemoval(*shared, game["baseline"])
    else:
        removal = MarginalRemoval(*shared, game["background"], game["weights"])
        removal.empty = game["empty"].to(device, sum_dtype(device))
    removal.base = game["base"].to(device, sum_dtype(device))
    return removal
