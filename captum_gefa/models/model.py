"""Any model, as a function from a batch of rows to a row of scores for each."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.models import estimators, forms, pipelines
from captum_gefa.models.answers import Reader, with_rows
from captum_gefa.models.findings import Findings
from captum_gefa.models.forms import Form
from captum_gefa.models.modules import Watch, device_of, dtype_of, weights_of

#: What a forest or a booster takes for a row is worth about so many multiplications.
_ESTIMATORS_WORK = 2**16


class Model:
    """A module, a function, a method, an estimator or a pipeline.

    Its modules run in evaluation mode, and are left as they were found.

    Parameters
    ----------
    stochastic : bool, optional
        Whether it may answer the same question differently; None if that is to be found out.
        True leaves dropout on where the modules are in training mode.
    first : Form, optional
        The form to try first. By default a module gets tensors beside its weights, an estimator
        what it was fitted on, and a function the rows as they came.
    strict : bool
        Try no other form when the model refuses the first.
    """

    def __init__(
        self,
        source: Any,
        stochastic: bool | None = None,
        first: Form | None = None,
        strict: bool = False,
    ) -> None:
        if stochastic not in (None, True, False):
            raise TypeError(f"stochastic must be True, False or None, not {stochastic!r}")
        self.source, self.stochastic = source, None if stochastic is None else bool(stochastic)
        self.function, self._plain = source, isinstance(source, nn.Module | FunctionType)
        if not self._plain:
            self.function = pipelines.classifying(source) or estimators.scoring_function(source)
        owner = getattr(self.function, "__self__", self.function)
        #: The module that the model is, or whose method it is.
        self.module = owner if isinstance(owner, nn.Module) else None
        self.read = Reader()
        network = self.function.network if isinstance(self.function, pipelines.Scorer) else None
        self.watch = Watch(network or self.module, evaluating=not stochastic)
        self._forms = self._likely_forms(first)[: 1 if strict else None]
        self._taken: dict[tuple[Any, ...], Form] = {}

    @classmethod
    def of(cls, source: Any, stochastic: bool | None = None, first: Form | None = None) -> "Model":
        """A Model as it is, and anything else as a new one."""
        return source if isinstance(source, Model) else cls(source, stochastic, first)

    def __call__(self, *inputs: Any, extra: Sequence[Any] = (), **keywords: Any) -> Tensor:
        """(rows, *outputs). `extra` and the keywords reach the model as they are."""
        n_rows = inputs[0].shape[0] if hasattr(inputs[0], "shape") else len(inputs[0])
        answer = self.answer(*inputs, extra=extra, **keywords)
        if not extra and not keywords and self.read.is_unsure(answer, n_rows):
            scores = copy.deepcopy(answer)
            self.read(self.answer(*(rows[:1] for rows in inputs)), 1)
            answer = scores
        return with_rows(self.read(answer, n_rows), n_rows)

    def answer(self, *inputs: Any, extra: Sequence[Any] = (), **keywords: Any) -> Any:
        """What the model returns, unread."""

        def call(given: Sequence[Any]) -> Any:
            return self.watch.run(self.function, *given, *extra, **keywords)

        kinds = tuple(map(forms.kind_of, inputs))
        if (form := self._taken.get(kinds)) is None:
            self._taken[kinds], answer = self._find_form(call, inputs)
            return answer
        return call(inputs if form is forms.as_given else self._in_form(form, inputs))

    def by_name(self, n_rows: int, **inputs: Any) -> Tensor:
        """The scores of a model that takes its inputs as keywords."""
        return with_rows(self.read(self.run(self.function, **inputs), n_rows), n_rows)

    def run(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Call another of the model's methods, such as `generate`."""
        return self.watch.run(function, *args, **keywords)

    @property
    def modules(self) -> list[nn.Module]:
        """The model if it is a module, and those that have been seen to run behind it."""
        return self.watch.modules

    @property
    def work(self) -> int | None:
        """About the multiplications for one row, if the first call has shown any."""
        fitted = not self._plain and estimators.is_estimator(self.function)
        return self.watch.gauge.work or (_ESTIMATORS_WORK if fitted else None)

    @property
    def output_names(self) -> list[str] | None:
        if isinstance(self.function, pipelines.Scorer):
            return self.function.names
        return estimators.class_names(self.function)

    @property
    def finds_outputs(self) -> bool:
        """Its first answer decides what the outputs are."""
        return isinstance(self.function, Findings)

    @property
    def dtype(self) -> torch.dtype | None:
        return dtype_of(self.modules)

    def device(self, default: torch.device | str = "cpu") -> torch.device:
        return device_of(self.modules, default)

    @property
    def eps(self) -> float:
        """The coarsest rounding on the way to an answer."""
        dtypes = {own.dtype for own in weights_of(self.modules) if own.is_floating_point()}
        kind = self.device().type
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            dtypes.add(torch.get_autocast_dtype(kind))
        if kind == "cuda" and torch.float32 in dtypes:
            dtypes.add(torch.float16)  # TensorFloat-32 has its digits
        return max([self.read.eps, *(torch.finfo(dtype).eps for dtype in dtypes)])

    def _likely_forms(self, first: Form | None) -> list[Form]:
        if isinstance(self.function, pipelines.Scorer):
            return [forms.as_given]
        if self.module is not None:
            likely: list[Form] = [first or forms.as_tensor, forms.as_tensor, forms.as_floats]
        elif not self._plain and (
            estimators.is_estimator(self.function) or not callable(self.source)
        ):
            likely = [partial(forms.as_fitted, estimators.owner_of(self.function)), forms.as_array]
        else:
            likely = [first or forms.as_given, forms.as_array, forms.as_tensor, forms.as_floats]
        return list(dict.fromkeys(likely))

    def _in_form(self, form: Form, inputs: Sequence[Any]) -> list[Any]:
        modules = self.modules
        return [form(rows, modules) for rows in inputs]

    def _find_form(
        self, call: Callable[[Sequence[Any]], Any], inputs: Sequence[Any]
    ) -> tuple[Form, Any]:
        """The first form that the model takes, and its answer. Each try gets a copy to spoil."""
        failures: dict[tuple[Any, ...], Exception] = {}
        last: Any = None
        for form in self._forms:
            if failures and not forms.may_mend(form, [*failures.values()][-1], last):
                continue
            given = self._in_form(form, inputs if len(self._forms) == 1 else _copies(inputs))
            if (kinds := tuple(map(forms.kind_of, given))) in failures:
                continue
            try:
                return form, call(given)
            except Exception as error:
                failures[kinds], last = error, given[0]
        (_, first), *others = failures.items()
        for kinds, other in others:
            first.add_note(f"Given a {kinds[0][0].__name__} instead, the model raised {other!r}")
        raise first


def _copies(inputs: Sequence[Any]) -> list[Any]:
    return [rows.clone() if isinstance(rows, Tensor) else copy.deepcopy(rows) for rows in inputs]
