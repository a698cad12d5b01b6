"""Finding a model's token embedding, and making it give zeros for absent tokens."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn


def token_embeddings(model: Any, embedding: nn.Module | None = None) -> tuple[nn.Embedding, ...]:
    """The model's token embedding, and the modules that share its weights.

    Without `embedding`, it is what `get_input_embeddings()` gives, or the model's only one.
    """
    modules = model.modules() if isinstance(model, nn.Module) else [embedding]
    tables = [module for module in modules if isinstance(module, nn.Embedding)]
    if embedding is None and hasattr(model, "get_input_embeddings"):
        embedding = model.get_input_embeddings()
    elif embedding is None and len(tables) == 1:
        embedding = tables[0]
    if not isinstance(embedding, nn.Embedding):
        raise ValueError(
            "zeroing embeddings needs the model's token embedding: a model with one "
            "torch.nn.Embedding, or with a get_input_embeddings() that returns one"
        )
    return tuple({embedding, *(table for table in tables if table.weight is embedding.weight)})


@contextmanager
def zeroed(embeddings: tuple[nn.Embedding, ...], zero_id: int) -> Iterator[None]:
    """Embed `zero_id`, which is past the vocabulary, as zeros.

    Unlike `inputs_embeds`, this serves any model, and hides a token wherever its id travels, as
    into the decoder of a BART classifier. Other threads never send that id, and see no change.
    """
    call = threading.local()

    def before(module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        call.absent = args[0] == zero_id
        return (args[0].masked_fill(call.absent, 0), *args[1:])

    def after(module: nn.Module, args: Any, vectors: Tensor) -> Tensor:
        absent = call.__dict__.pop("absent", None)
        return vectors if absent is None else vectors.masked_fill(absent[..., None], 0)

    with ExitStack() as hooks:
        for embedding in embeddings:
            hooks.enter_context(embedding.register_forward_pre_hook(before))
            hooks.enter_context(embedding.register_forward_hook(after))
        yield
