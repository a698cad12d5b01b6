"""A model of token ids with its tokenizer: its limit, its padding, and how it is called."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from captum_gefa.engine.options import one_of
from captum_gefa.games.text.masked_ids import MaskedIds
from captum_gefa.games.text.tokens import TokenizedText
from captum_gefa.models import Model
from captum_gefa.models.assumptions import PADDING, Assumptions
from captum_gefa.models.embeddings import unused_id
from captum_gefa.models.forms import as_given
from captum_gefa.models.modules import takes_hooks, unwrapped
from captum_gefa.models.prefix import CACHE_NAMES
from captum_gefa.storage.fingerprints import digest

# Tokenizers with no limit report a huge one.
_NO_LIMIT = 10**9


class TokenModel:
    """What the games of several texts share: the model, its tokenizer and the kind of absence."""

    def __init__(
        self,
        model: Callable[..., Any],
        tokenizer: Any,
        absence: str,
        mask_token: str | None,
        stochastic: bool | None = None,
    ) -> None:
        if not callable(model):
            raise TypeError(f"model must be a loaded model, not {type(model).__name__}")
        check_tokenizer(tokenizer)
        check_absence(absence, mask_token)
        model = unwrapped(model) if absence == "zero" else model  # a graph keeps its embeddings
        self.model, self.tokenizer, self.absence = model, tokenizer, absence
        self.caller = Model(model, stochastic, first=as_given, strict=True)
        self.assumptions = Assumptions(self.caller)
        self.config: Any = getattr(unwrapped(model), "config", None)
        self.device = self.caller.device()
        self.mask_id = mask_id_of(tokenizer, mask_token) if absence == "mask" else None
        self.zero_id = unused_id(model) if absence == "zero" else None
        self._names, self._takes_any = _keywords(model)
        self._is_transformer = self.setting("model_type") is not None

    def setting(self, name: str) -> Any:
        """A value of the model's configuration, or None."""
        parts = (getattr(self.config, part, None) for part in ("text_config", "decoder"))
        values = (getattr(config, name, None) for config in (self.config, *parts))
        return next((value for value in values if value is not None), None)

    @property
    def limit(self) -> int | None:
        """The most tokens that the model's configuration and its tokenizer both allow."""
        positions = self.setting("max_position_embeddings")
        embeddings = getattr(getattr(self.model, "base_model", None), "embeddings", None)
        unused = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        if positions and unused is not None:  # RoBERTa counts positions from after that one
            positions -= unused + 1
        limits = (positions, self.tokenizer.model_max_length)
        return min((int(n) for n in limits if n and 0 < n < _NO_LIMIT), default=None)

    @property
    def pad_id(self) -> int | None:
        """What fills short rows, or None if the model takes no attention mask."""
        takes_mask = "attention_mask" in self._names or (self._is_transformer and self._takes_any)
        if not takes_mask:
            return None
        return _first(self.setting("pad_token_id"), self.tokenizer.pad_token_id, 0)

    @property
    def keeps_keys(self) -> bool:
        """Whether it seems able to go on from a cache. Compiled code would be compiled again."""
        takes_cache = any(map(self._takes, CACHE_NAMES))
        return self._is_transformer and takes_cache and takes_hooks(self.model)

    def offer_padding(self, batch_size: int) -> None:
        """Let rows of different lengths share a batch, if a check allows it."""
        if batch_size > 1 and self.absence == "remove" and self.pad_id is not None:
            self.assumptions.offer(PADDING)

    def masked_ids(self, text: TokenizedText) -> MaskedIds:
        """A text's ids on the model's device. With no token left, the start token stands alone."""
        tokenizer, known = self.tokenizer, self.setting("vocab_size")
        if known and len(text.ids) and int(text.ids.max()) >= self._n_embeddings(known):
            raise ValueError(
                f"tokenizer gave the id {int(text.ids.max())}, past the model's vocabulary; "
                "it may belong to another model"
            )
        return MaskedIds(
            text.ids[None].to(self.device),
            text.owners[None].to(self.device),
            self.absence,
            mask_id=self.mask_id,
            zero_id=self.zero_id,
            pad_id=self.pad_id,
            empty_id=_first(tokenizer.bos_token_id, tokenizer.eos_token_id, self.pad_id, 0),
            extras={name: row[None].to(self.device) for name, row in text.extras.items()},
        )

    def logits(self, input_ids: Tensor, **others: Any) -> Tensor:
        """Run the model on the ids, with those of the other inputs that it takes."""
        given: dict[str, Any] = {name: rows for name, rows in others.items() if self._takes(name)}
        if self.setting("use_cache") and self._takes("use_cache"):
            given.setdefault("use_cache", False)
        if "input_ids" in self._names or self._is_transformer or not self._names:
            return self.caller.by_name(len(input_ids), input_ids=input_ids, **given)
        return self.caller(input_ids, **given)

    def fingerprint(self, text: TokenizedText, name: str) -> dict[str, str]:
        return {
            name: digest(text.players.text, text.ids),
            "players": digest(text.owners, text.players.spans),
            "absence": digest(self.absence),
            "mask_token": digest(self.mask_id),
        }

    def _n_embeddings(self, configured: int) -> int:
        """The largest table counts too: some models keep ids past their `vocab_size`."""
        modules = self.model.modules() if isinstance(self.model, nn.Module) else ()
        sizes = (layer.num_embeddings for layer in modules if isinstance(layer, nn.Embedding))
        return max(configured, *sizes, 0)

    def _takes(self, name: str) -> bool:
        return name in self._names or self._takes_any


def _keywords(model: Any) -> tuple[set[str], bool]:
    """The names of a model's parameters, and whether it takes other keywords too."""
    forward = getattr(model, "forward", model)
    if hasattr(forward, "schema"):  # TorchScript
        return {argument.name for argument in forward.schema.arguments}, False
    parameters = inspect.signature(forward).parameters.values()
    names = {p.name for p in parameters if p.kind is not p.VAR_KEYWORD}
    return names, len(names) < len(parameters)


def check_tokenizer(tokenizer: Any) -> None:
    if not hasattr(tokenizer, "all_special_ids"):
        raise TypeError(
            f"tokenizer must be a Hugging Face tokenizer, not {type(tokenizer).__name__}"
        )


def check_absence(absence: str, mask_token: str | None) -> None:
    """Refuse an unknown absence, and a mask token that would not be used."""
    one_of("absence", absence, ("remove", "mask", "zero"))
    if mask_token is not None and absence != "mask":
        raise ValueError(f"mask_token is used only with absence='mask', not {absence!r}")
    if mask_token is not None and not isinstance(mask_token, str):
        raise TypeError(f"mask_token must be a string, not {mask_token!r}")


def mask_id_of(tokenizer: Any, mask_token: str | None) -> int:
    if mask_token is None and tokenizer.mask_token_id is None:
        raise ValueError(
            "absence='mask' needs mask_token, because this tokenizer has no mask token of its own; "
            "name one token, such as mask_token=tokenizer.unk_token"
        )
    if mask_token is None:
        return int(tokenizer.mask_token_id)
    known = tokenizer.convert_tokens_to_ids(mask_token)
    if known is not None and (known != tokenizer.unk_token_id or mask_token == tokenizer.unk_token):
        return int(known)
    ids = tokenizer.encode(mask_token, add_special_tokens=False)
    if len(ids) != 1 or ids[0] == tokenizer.unk_token_id:
        pieces = tokenizer.convert_ids_to_tokens(ids)
        raise ValueError(f"mask_token must be one known token, but {mask_token!r} is {pieces}")
    return int(ids[0])


def _first(*ids: int | None) -> int | None:
    return next((i for i in ids if isinstance(i, int) and i >= 0), None)
