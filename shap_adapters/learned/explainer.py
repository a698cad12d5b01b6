"""What FastSHAP and ViT-Shapley share: training, saving, checking, refining and SHAP's calls."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from captum_gefa._extras import require
from captum_gefa.engine.options import Options, one_of, whole_number
from captum_gefa.models import Model, borrowing
from captum_gefa.result import Result
from captum_gefa.storage.files import PathLike
from shap_adapters.learned import fitting, storage
from shap_adapters.learned.answering import Answer, Sampling, by_target, counting_rows
from shap_adapters.learned.black_box import LINKS, home_of, model_of
from shap_adapters.learned.captum_face import CaptumFace, like_inputs, rows_of
from shap_adapters.learned.checking import Check, compare
from shap_adapters.learned.data import Data, first_rows, held_in_memory
from shap_adapters.learned.dataset_face import Predictor
from shap_adapters.learned.pictures import Pictures
from shap_adapters.learned.probes import Probes
from shap_adapters.learned.removal import Removal, SurrogateRemoval
from shap_adapters.learned.trained import Trained

Device = torch.device | str | None


class LearnedExplainer(CaptumFace, ABC):
    """A network that was trained to return Shapley values.

    Attributes
    ----------
    result : captum_gefa.Result or None
        Of the latest SHAP-style call.
    """

    result: Result | None = None
    #: How to make the game and the networks; None for an explainer that was loaded.
    _choices: dict[str, Any] | None = None

    def __init__(
        self, model: Any, link: str, device: Device, preprocess: Any, **choices: Any
    ) -> None:
        Model(model)  # refuses None too
        one_of("link", link, LINKS)
        super().__init__(model)
        chosen_device(device, model)  # checks it
        self._pictures = Pictures(model, preprocess)
        self._choices = {"link": link, "device": device, **choices}

    @abstractmethod
    def _plan(self, rows: Any, validation: Any, **choices: Any) -> tuple[fitting.Builder, Removal]:
        """The networks and the game for data like `rows`, without calling the model."""

    def fit(
        self,
        data: Any,
        validation: Any = None,
        *,
        preset: str = "default",
        seed: int | None = None,
        checkpoint: PathLike | None = None,
        show_progress: bool = True,
        surrogate_settings: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """Train the surrogate, if the game has one, and then the explainer.

        Parameters
        ----------
        data : array, tensor, DataFrame, DataLoader, or list of paths or PIL images
            Inputs like those to be explained. Labels in a loader's batches are not used.
        validation : same kinds, optional
            Rows for stopping early and for `validation_error`; by default a tenth of `data`.
        preset : {"default", "paper"}
            "paper" is the published recipe. For images it needs a GPU.
        seed : int, optional
            By default the checkpoint's, or one from torch's global generator.
        checkpoint : path, optional
            A folder to keep progress in. The same call goes on from it after an interruption.
        show_progress : bool, default True
        surrogate_settings : dict, optional
            Changes to the surrogate's recipe.
        **settings
            Changes to the explainer's, such as `epochs` or `learning_rate`: see docs/learned.md.
        """
        if self._choices is None:
            raise RuntimeError(
                f"a loaded explainer cannot be trained; make a new {self.get_name()}"
            )
        with torch.inference_mode(False):  # as a decorator, warnings would point at torch
            folder = fitting.Checkpoint(checkpoint)
            seed = folder.seed(Options(seed=seed).seed)
            given, data = data, self._pictures.for_training("data", data)
            validation = self._pictures.for_training("validation", validation)
            first = first_rows(data)
            device = chosen_device(self._choices["device"], self.forward_func, first)
            builder, removal = self._plan(first, validation, **self._choices | {"device": device})
            both = fitting.recipes(builder, removal, data, preset, settings, surrogate_settings)
            rows = Data(data, validation, removal.box.codec, seed)
            with borrowing():  # of the model alone: no `Model` calls our networks
                trained = fitting.fit(builder, removal, rows, both, seed, folder, show_progress)
        refusal = None if given is not data else self._pictures.doubt(rows.validation)
        names = trained.output_names or self._pictures.class_names(len(removal.base))
        self._state = replace(
            trained, pictures=replace(self._pictures, refusal=refusal), output_names=names
        )
        self._state.warn_if_poor()
        return self

    @property
    def validation_error(self) -> float | None:
        """The estimated error on validation rows, as a share of the true values' size."""
        return self._trained.relative_error

    @property
    def history(self) -> dict[str, list[float]]:
        """For each network, the validation loss before training and after each epoch."""
        return {name: list(losses) for name, losses in self._trained.history.items()}

    @property
    def feature_mask(self) -> Tensor:
        """(1, *shape of a row): each element's player."""
        return self._trained.removal.groups.clone()

    def validate(self, data: Any, *, coalitions: int = 64, seed: int = 0) -> float:
        """Measure `validation_error` on these rows, for `refine` to use, and return it."""
        trained, removal = self._trained, self._trained.removal
        if whole_number("coalitions", coalitions, minimum=4) % 2:
            raise ValueError(f"coalitions come in pairs, and cannot be {coalitions}")
        data = trained.photographs("data", data)
        rows = held_in_memory("data", data, removal.box.codec, whole_number("seed", seed, 0))
        with borrowing():
            trained.check_model(everything=True)
            if removal.box.model is not None and not (trained.probes and trained.probes.made_up):
                trained.probes = Probes.log(removal, rows[:256])
            trained.measure(rows, coalitions, seed)
        return trained.relative_error or 0.0

    def check(
        self,
        inputs: Any,
        target: Any = None,
        n_samples: int | None = None,
        *,
        seed: int | None = None,
        batch_size: int | str = "auto",
        show_progress: bool | None = None,
    ) -> Check:
        """Compare the network with GEFA on the same game, and warn if it is poor.

        The reference owes nothing to the network. The arguments are those of `refine`.
        """
        trained, (rows, unseen) = self._trained, rows_of(self._trained, inputs)
        options = Options(n_samples, seed, show_progress=show_progress)
        how = Sampling(counting_rows(options), with_prior=False)
        answer = Answer(trained, rows, by_target(trained, target, len(rows)), batch_size, how)
        results = answer.predicted(), answer.result()
        predicted, reference = (like_inputs(result, inputs) for result in results)
        outputs = None
        if isinstance(trained.removal, SurrogateRemoval) and self.forward_func is not None:
            outputs = answer.picked(trained.removal.model_outputs(rows, batch_size))
            outputs = outputs.to(predicted.output)
        if unseen is not None:
            predicted, reference, outputs = (
                predicted[~unseen],
                reference[~unseen],
                outputs if outputs is None else outputs[~unseen],
            )
        return compare(predicted, reference, outputs)

    def refine(
        self,
        inputs: Any,
        target: Any = None,
        n_samples: int | None = None,
        *,
        seed: int | None = None,
        control_variate: str = "auto",
        precision: float | None = None,
        resume: Result | None = None,
        checkpoint: PathLike | None = None,
        batch_size: int | str = "auto",
        show_progress: bool | None = None,
    ) -> Result:
        """Run GEFA from the network's answer, for values with standard errors.

        The answer is the prior mean, and the validation error its spread. With more queries the
        values tend to the game's Shapley values, however poor the network.

        Parameters
        ----------
        inputs : tensor, array, DataFrame, or paths or PIL images
        target, n_samples, seed, control_variate, precision, resume, checkpoint, show_progress
            As in `GEFA.explain`. In a surrogate game, the queries go to the surrogate.
        batch_size : int or "auto"
            The most rows in one call.
        """
        options = Options(n_samples, seed, control_variate, "stratified", precision, show_progress)
        trained, (rows, unseen) = self._trained, rows_of(self._trained, inputs)
        how = Sampling(counting_rows(options), resume, checkpoint=checkpoint)
        answer = Answer(trained, rows, by_target(trained, target, len(rows)), batch_size, how)
        return like_inputs(answer.result(), inputs, unseen)

    def __call__(
        self, X: Any, *, main_effects: bool = False, error_bounds: bool = False, **options: Any
    ) -> Any:
        """Explain rows as `GEFAExplainer` does, and return a `shap.Explanation`.

        `options` are `batch_size`, `outputs`, `silent` and `seed`, and `max_evals`, `max_rows`,
        `precision`, `resume` and `checkpoint`, any of which refines the values. Otherwise
        `error_std` is the validation error.
        """
        if main_effects:
            raise ValueError("main_effects is not supported: the network gives Shapley values only")
        self.result, explanation = _shap_face().explanation(self._trained, X, error_bounds, options)
        return explanation

    def shap_values(self, X: Any, nsamples: int | str | None = None, **options: Any) -> Any:
        """The values alone, as `GEFAExplainer.shap_values` gives them. `nsamples` refines them."""
        self.result, values = _shap_face().shap_values(self._trained, X, nsamples, options)
        return values

    @property
    def expected_value(self) -> Any:
        """The value of the empty coalition: a float, or an array with one for each output."""
        removal = self._trained.removal
        base = removal.base.cpu().double()
        return base.numpy().copy() if removal.box.output_shape else float(base)

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, atomically. It holds any background rows, but no others."""
        storage.save(self._trained, self.get_name(), path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        model: Any = None,
        *,
        device: Device = None,
        network: nn.Module | None = None,
        surrogate: nn.Module | None = None,
        preprocess: Any = None,
    ) -> Self:
        """Read a saved explainer. No code in the file is run.

        Parameters
        ----------
        path : path
        model : optional
            Needed for a baseline or marginal game. One that answers otherwise than in training is
            refused.
        device : optional
            By default the model's, or the CPU.
        network, surrogate : Module, optional
            If the explainer was made with modules of your own: modules of the same architecture.
            Copies of them take the saved weights.
        preprocess : optional
            For paths and PIL images: the constructor's again, which a file cannot hold.
        """
        modules = {"network": network, "surrogate": surrogate, "preprocess": preprocess}
        trained = storage.load(path, cls.get_name(), model, chosen_device(device, model), modules)
        trained.warn_if_poor()
        return cls._of(trained)

    @classmethod
    def _of(cls, trained: Trained) -> Self:
        explainer = cls.__new__(cls)
        explainer.forward_func, explainer._state = trained.removal.box.source, trained
        return explainer

    def _predictor(self) -> Predictor:
        """For `explain_dataset`, which takes this explainer as its model."""
        return Predictor(self._trained)

    def __repr__(self) -> str:
        if self._state is None:
            return f"{self.get_name()}(not trained)"
        removal = self._state.removal
        return (
            f"{self.get_name()}({removal.name} game, {removal.players.count} players, "
            f"{len(removal.base)} outputs, link={removal.link!r})"
        )


def chosen_device(device: Device, model: Any, rows: Any = None) -> torch.device:
    """The user's device, or else the model's, or else that of the rows."""
    own = model_of(model)  # checks it
    if device is None:
        return home_of(own, rows.device if isinstance(rows, Tensor) else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(f"device {device!r} cannot be used: {error}") from None


def _shap_face() -> Any:
    require("shap", "shap")
    return importlib.import_module("shap_adapters.learned.shap_face")
