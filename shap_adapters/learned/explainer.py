"""What FastSHAP and ViT-Shapley share: training, saving, checking, refining and SHAP's calls."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from captum_gefa._extras import require
from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.engine.options import Options, one_of, whole_number
from captum_gefa.models import Model, borrowing
from captum_gefa.result import Result
from captum_gefa.storage.files import PathLike
from shap_adapters._parameters import SHAP, TRAINED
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
_SHAP_KEYWORDS = "max_rows precision resume checkpoint seed batch_size outputs silent l1_reg"


class LearnedExplainer(CaptumFace, ABC):
    """A network that was trained to return Shapley values.

    Attributes
    ----------
    result : captum_gefa.Result or None
        Of the latest call of the explainer itself or of `shap_values`.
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
        """Train the surrogate, if there is one, and then the explainer; return the explainer.

        Training stops early, and ends in the state with the least validation loss. It warns if
        `validation_error` is over 0.5. Where the validation rows do not bear the network out, its
        values are moved towards an even split of the output.

        Parameters
        ----------
        data : array, tensor, sparse matrix, DataFrame, DataLoader, or list of paths or PIL images
            Inputs like those to be explained. A loader's batch is the inputs, a tuple that starts
            with them, or a dict with `pixel_values`, `images`, `image`, `inputs` or `x`. Labels are
            not used.
        validation : same kinds, optional
            Rows for stopping early and for `validation_error`, of which at most 2,048 are used. By
            default a tenth of `data` is held out; an `IterableDataset` needs its own.
        preset : {"default", "paper"}, default "default"
            The settings to start from. "paper" is the published recipe, which for images needs a
            GPU. It does not choose the `link`.
        seed : int, optional
            On a CPU, one seed gives the same network. By default the checkpoint's, or one from
            torch's global generator.
        checkpoint : path, optional
            A folder that is written about once a minute and on an interruption. The same call goes
            on from it, to the same network. By default nothing is written.
        show_progress : bool, default True
            Show a bar for each network.
        surrogate_settings : dict, optional
            The settings below, for the surrogate, which has defaults of its own. It has no
            `guided`, `normalisation` or `penalty`.
        **settings
            Any of the following, for the explainer. One that would have no effect is an error.
            Three defaults are for a table, FastSHAP's images and a ViT; the paper's are in
            parentheses.
        epochs : int
            The most passes over the data: 30 (200, 200, 100).
        min_steps : int
            An epoch repeats small data until it has this many steps: 50, 20, 20 (0).
        batch_size : int
            Rows in one step: 128, 32, 32 (32, 128, 64). A loader keeps its own.
        learning_rate : float
            Of AdamW: 5e-3, 2e-3, 1e-4 (2e-4, 2e-4, 1e-4).
        schedule : {"cosine", "plateau"}
            "plateau" halves the rate after `patience // 2` epochs without a gain: "cosine"
            ("plateau", but "cosine" for a ViT).
        warmup_steps : int
            Steps over which the rate rises: 20 (0, 0, 500).
        weight_decay : float
            Of AdamW: 0 (0, 0, 1e-5).
        clip : float
            The largest norm of a gradient, or 0 for no limit: 1 (0, 0, 1).
        patience : int
            Epochs without a gain before stopping: 10 (5, 10, 100).
        coalitions : int
            For each row and step; even, as they come in pairs: 16, 8, 8 (32, 2, 32).
        validation_coalitions : int
            For each validation row; even, and at least 4: 64, 16, 16 (128, 4, 32).
        references : int
            Background rows drawn for each pair of coalitions: 8.
        width : int
            Of a table's hidden layers, 128; or an image's U-Net's first channels, 16 (64).
        depth : int
            A table's hidden layers: 3 (2).
        frozen_blocks : int
            So many of a ViT's first blocks, and with them its embeddings, stay fixed: 0.
        guided : bool
            For images, the explainer also reads the surrogate, so that it need not learn to
            classify: True (False).
        normalisation : {"additive", "multiplicative", "none"}
            How the values are made to add up: "additive" ("none" for FastSHAP's images).
        penalty : float
            On the raw values' distance from adding up: 0 (0.01 for FastSHAP's images).
        mixed_precision : bool
            By default on CUDA only. It is never applied to your model.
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
        """The root-mean-square error on validation rows, as a share of the true values' size.

        It is estimated without a ground truth. After `from_reference` it is None until `validate`.
        """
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
        """Measure `validation_error` on these rows, keep it for the standard errors, and return it.

        Parameters
        ----------
        data : array, tensor, DataFrame, DataLoader, or list of paths or PIL images
            Rows that training did not see. At most 2,048 are used.
        coalitions : int, default 64
            The least for each row; even, and at least 4.
        seed : int, default 0
            Fixes the coalitions, and the choice of rows.
        """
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

    @documented(TRAINED, ESTIMATOR)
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
        """Compare the network with GEFA's own estimate for these rows, and warn if it is poor.

        Poor is an error over 0.5, beyond the noise, or fewer than 80% of the signs right.

        Returns
        -------
        Check
            To print. `error` is the network's root-mean-square distance from GEFA's values, as a
            share of their size, and includes GEFA's own `reference_noise`. `sign_agreement` is the
            share of right signs among clear values, and `rank_agreement` Spearman's correlation.
            `surrogate_error` is a surrogate's distance from the model, or None. `predicted` and
            `reference` are the two Results.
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

    @documented(TRAINED, ESTIMATOR)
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
        """Lower the network's error with a few queries, by running GEFA from its answer.

        The answer is the prior mean, and the validation error its spread. With more queries the
        values tend to the true ones, however poor the network.

        Returns
        -------
        Result
            `values` and `std_error` are (rows, [outputs,] players). It can be resumed.
        """
        options = Options(n_samples, seed, control_variate, "stratified", precision, show_progress)
        trained, (rows, unseen) = self._trained, rows_of(self._trained, inputs)
        how = Sampling(counting_rows(options), resume, checkpoint=checkpoint)
        answer = Answer(trained, rows, by_target(trained, target, len(rows)), batch_size, how)
        return like_inputs(answer.result(), inputs, unseen)

    @documented(TRAINED, SHAP, ESTIMATOR, keywords=f"max_evals {_SHAP_KEYWORDS}")
    def __call__(
        self, X: Any, *, main_effects: bool = False, error_bounds: bool = False, **options: Any
    ) -> Any:
        """Give the network's Shapley values as a `shap.Explanation`. Needs the `shap` extra.

        Parameters
        ----------
        X : tensor, array, DataFrame, or paths or PIL images
            {inputs}
        main_effects : bool, default False
            True is refused: the network gives Shapley values only.
        **options
            Any of the following.

        Returns
        -------
        shap.Explanation
            `values` and `error_std` are (rows, features[, outputs]). Unless the values are refined,
            `error_std` is the validation error, scaled to each row.
        """
        if main_effects:
            raise ValueError("main_effects is not supported: the network gives Shapley values only")
        self.result, explanation = _shap_face().explanation(self._trained, X, error_bounds, options)
        return explanation

    @documented(TRAINED, SHAP, ESTIMATOR, keywords=_SHAP_KEYWORDS)
    def shap_values(self, X: Any, nsamples: int | str | None = None, **options: Any) -> Any:
        """Give the network's Shapley values alone, as `KernelExplainer` does. Needs shap.

        Parameters
        ----------
        X : tensor, array, DataFrame, or paths or PIL images
            {inputs}
        nsamples : int, optional
            {max_evals}
        **options
            Any of the following.

        Returns
        -------
        ndarray
            (rows, features[, outputs]), without the first axis if `X` is a single row.
        """
        self.result, values = _shap_face().shap_values(self._trained, X, nsamples, options)
        return values

    @property
    def expected_value(self) -> Any:
        """The output with no player: a float, or an array with one for each output."""
        removal = self._trained.removal
        base = removal.base.cpu().double()
        return base.numpy().copy() if removal.box.output_shape else float(base)

    def save(self, path: PathLike) -> None:
        """Write the explainer to one safetensors file, atomically, without the model.

        Of the data it holds the baseline or background rows, and the columns' names, dtypes, means
        and spreads. Strings and categories are hashed, except those that the model must be given
        with a baseline or a background.

        Parameters
        ----------
        path : str or Path
            The file. One that exists is replaced.
        """
        storage.save(self._trained, self.get_name(), path)

    @classmethod
    @documented(TRAINED)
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
        """Read a saved explainer, and return it. No code in the file is run.

        Parameters
        ----------
        path : str or Path
            What `save` wrote.
        model : callable or estimator, optional
            Needed unless the explainer has a surrogate. One that answers otherwise than in training
            is refused.
        network, surrogate : torch module, optional
            Only if the explainer was made with modules of your own: modules of the same
            architecture. Copies of them take the saved weights.
        preprocess : callable, image processor or torchvision weights, optional
            The constructor's again, if it was given one: a file cannot hold it.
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
