"""Making a model's embeddings give zeros for absent tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from captum_gefa.models.modules import eager


def unused_id(model: Any) -> int:
    """An id that lies past every embedding of the model."""
    layers = model.modules() if isinstance(model, nn.Module) else ()
    sizes = [layer.num_embeddings for layer in layers if isinstance(layer, nn.Embedding)]
    if not sizes:
        raise ValueError(
            "zeroing embeddings needs the model's token embedding: a torch module that holds a "
            "torch.nn.Embedding"
        )
    return max(sizes)


@contextmanager
def zeroed(zero_id: int) -> Iterator[None]:
    """In this thread, every embedding gives zeros for `zero_id`.

    Unlike `inputs_embeds`, this serves any model, and hides a token wherever its id travels, as
    into the decoder of a BART classifier or Gemma's embeddings for each layer.
    """
    with eager(), _Zeroing(zero_id):
        yield


class _Zeroing(TorchFunctionMode):
    def __init__(self, zero_id: int) -> None:
        super().__init__()
        self.zero_id = zero_id

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not nn.functional.embedding:
            return func(*args, **kwargs or {})
        absent = args[0] == self.zero_id
        vectors = func(args[0].masked_fill(absent, 0), *args[1:], **kwargs or {})
        return vectors.masked_fill(absent[..., None], 0)
