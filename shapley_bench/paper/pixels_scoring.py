"""One image's scores and deletion curves, each kept as it is finished."""

from typing import NamedTuple

import torch
from torch import Tensor

from captum_gefa.storage.fingerprints import digest
from quantus_metrics.classifier import Classifier
from quantus_metrics.curves import Ranked, naopc
from quantus_metrics.examples import Examples, Removal
from shapley_bench.paper.job import Job, Record
from shapley_bench.paper.pixels_methods import BLACK_BOX, Case, Method


class Column(NamedTuple):
    #: (pixels,), row by row.
    scores: Tensor
    #: As counted at the model; None for a method without a budget.
    queries: int | None


def explain(job: Job, case: Case, method: Method, name: str) -> dict[str, Column]:
    """A method's columns for the image called `name`."""

    def make() -> Record:
        before = case.model.queries
        try:
            columns = method(case)
        except ValueError as error:
            raise ValueError(f"{method.__name__}, on {name}: {error}") from error
        scores = {key: values.detach().flatten().float().cpu() for key, values in columns.items()}
        if not all(values.isfinite().all() for values in scores.values()):
            raise ValueError(f"{method.__name__} gave NaN or infinity for {name}")
        return {"scores": scores, "queries": case.model.queries - before}

    record = job.fetch(method.__name__, make, _identity(case))
    queries = record["queries"] if method in BLACK_BOX else None
    return {key: Column(scores, queries) for key, scores in record["scores"].items()}


def deletion_score(job: Job, case: Case, scores: Tensor, step: int) -> float:
    """nAOPC, as pixels give way to the baseline from the highest score down, `step` at a time."""

    def make() -> Record:
        classifier = Classifier(case.model)
        removal = Removal(case.baseline[None].cpu())
        examples = Examples(case.image[None].cpu(), removal, classifier, channel_first=True)
        ranked = Ranked(examples, slice(0, 1), scores[None].double(), classifier, case.seed)
        (curve,) = ranked.deletion_curves(torch.tensor([case.target]), step, softmax=True)
        return {"naopc": naopc(curve), "curve": torch.from_numpy(curve.values)}

    return job.fetch("deletion", make, _identity(case), scores)["naopc"]


def _identity(case: Case) -> str:
    return digest(case.image, case.target, case.seed)
