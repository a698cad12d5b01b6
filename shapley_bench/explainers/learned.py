"""The explainers that are trained first."""

from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader

from captum_gefa._help import documented
from captum_gefa.engine.options import one_of, whole_number
from shap_adapters import learned
from shap_adapters.learned.recipes import PRESETS
from shap_adapters.learned.vit_import import imported
from shapley_bench.explainers.base import Explainer
from shapley_bench.explainers.shared import network_device
from shapley_bench.setup.task import Task

_FILE = "explainer.safetensors"
#: The most training rows by default, and the most numbers of them that are held in memory.
_ROWS, _HELD_ELEMENTS = {"table": 8192, "image": 256}, 2**28
#: Short recipes, for a CPU.
_TABLE: dict[str, Any] = {"epochs": 15, "validation_coalitions": 16}
_IMAGE: dict[str, Any] = {"epochs": 2, "batch_size": 8, "min_steps": 0, "warmup_steps": 4}


class _Trained(Explainer):
    budgeted = False
    _kind: Any
    _explainer: Any = None

    def __init__(self, *, rows: int | None = None, preset: str = "short", **settings: Any) -> None:
        one_of("preset", preset, ("short", "default", "paper"))
        recipe = PRESETS["table"]["default"][1]  # any recipe can check names and ranges
        own = {name: value for name, value in settings.items() if name != "surrogate_settings"}
        recipe.changed(own, {})
        recipe.changed(settings.get("surrogate_settings") or {}, {})
        self.rows = None if rows is None else whole_number("rows", rows, minimum=2)
        self.preset, self.settings = preset, settings

    def _train(self, explainer: Any, task: Task, seed: int, short: dict[str, Any]) -> None:
        data, brief = task.dataset, self.preset == "short"
        settings = {**(short if brief else {}), **self.settings}
        if brief and "surrogate_settings" in short:
            changes = self.settings.get("surrogate_settings") or {}
            settings["surrogate_settings"] = {**short["surrogate_settings"], **changes}
        count = min(self.rows or (_ROWS[task.kind] if brief else len(data.train)), len(data.train))
        held = min(max(count // 16, 2), 512)
        validation = data.validation.x[:held] if len(data.validation) else None
        self._explainer = explainer.fit(
            _rows(task, count, settings),
            validation,
            preset="default" if brief else self.preset,
            seed=seed,
            show_progress=False,
            **settings,
        )

    def save(self, folder: Path) -> None:
        self._explainer.save(folder / _FILE)

    def load(self, task: Task, folder: Path) -> None:
        self._explainer = self._kind.load(folder / _FILE, task.model, device=network_device(task))

    def _values(self, task: Task) -> Tensor:
        if self._explainer is None:
            raise RuntimeError(f"{self.name} has not been trained; call fit or load first")
        return self._explainer.explain(task.inputs, target=task.targets).values.cpu()


class FastSHAP(_Trained):
    """`shap_adapters.FastSHAP`, trained once per seed on the benchmark's model, with no surrogate.

    Parameters
    ----------
    rows : int, optional
        The most training rows. By default all, or for "short" 8,192 rows or 256 images.
    preset : {"short", "default", "paper"}, default "short"
        "short" suits a CPU: 15 epochs on a table, or 2 on images. "default" is the full training,
        and "paper" the published one; for images both need a GPU.
    **settings
        Changes to the training, such as `epochs`, `learning_rate` or `coalitions`: any of the
        settings that `shap_adapters.FastSHAP.fit` takes.
    """

    name, _kind = "FastSHAP", learned.FastSHAP

    def cannot_play(self, task: Task) -> str | None:
        return "it needs the same players in every input" if task.kind == "text" else None

    def fit(self, task: Task, seed: int) -> None:
        assert task.background is not None
        game: dict[str, Any] = {"background": task.background}
        if len(task.background) == 1:
            game = {"baselines": task.background[0]}
        short = _TABLE
        if task.kind == "image":
            game["groups"] = task.feature_mask
            short = {**_IMAGE, "coalitions": 2, "validation_coalitions": 4, "width": 8}
        self._train(
            learned.FastSHAP(task.model, device=network_device(task), **game), task, seed, short
        )

    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        return self._values(task)


@documented(FastSHAP)
class ViTShapley(_Trained):
    """`shap_adapters.ViTShapley`, trained once per seed from the benchmark's own ViT.

    It explains a surrogate that drops patches, and is marked so. The preset "short" trains the
    surrogate's last two blocks for one epoch, and then the explainer's head.
    """

    name, _kind = "ViT-Shapley", learned.ViTShapley

    def cannot_play(self, task: Task) -> str | None:
        if task.kind != "image":
            return "it explains images"
        try:
            _depth(task)
        except (TypeError, ValueError):
            return "it needs a plain vision transformer whose patches tile the image"
        return None

    def caveat(self, task: Task) -> str:
        return "it plays the game of a surrogate that drops patches, not the baseline's"

    def fit(self, task: Task, seed: int) -> None:
        depth = _depth(task)
        surrogate = {**_IMAGE, "epochs": 1, "validation_coalitions": 2, "learning_rate": 1e-5}
        short = {**_IMAGE, "coalitions": 4, "validation_coalitions": 4, "learning_rate": 3e-4}
        short["frozen_blocks"] = depth
        short["surrogate_settings"] = {**surrogate, "frozen_blocks": max(depth - 2, 0)}
        # The model is on the game's scale already, and a second log-softmax changes nothing.
        link = "log_softmax" if task.scale == "log_probability" else "identity"
        made = learned.ViTShapley(
            task.model, backbone=task.network, link=link, device=network_device(task)
        )
        self._train(made, task, seed, short)

    def explain(self, task: Task, budget: int | None, seed: int) -> Tensor:
        """A patch's value is spread over its pixels, since the players may be other squares."""
        values, patches = self._values(task), self._explainer.feature_mask[0].cpu()
        return task.per_player((values / patches.flatten().bincount())[:, patches])


def _depth(task: Task) -> int:
    return imported(task.network, tuple(task.inputs.shape[1:]), "model")[0].shape.depth


def _rows(task: Task, count: int, settings: dict[str, Any]) -> Any:
    """The first training rows: a tensor, or for many images a loader, which takes `batch_size`."""
    x = task.dataset.train.x
    if task.kind == "table" or count * task.inputs[0].numel() <= _HELD_ELEMENTS:
        return x[:count]
    if surrogate := settings.get("surrogate_settings"):
        settings["surrogate_settings"] = {k: v for k, v in surrogate.items() if k != "batch_size"}
    numbers: Any = range(count)
    size = settings.pop("batch_size", 32)
    return DataLoader(numbers, size, shuffle=True, collate_fn=x.__getitem__)
