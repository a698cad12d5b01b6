"""One game over an image's patches and a text's words, for CLIP-like models."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import Description, ModelGame, set_batch_size
from captum_gefa.games.image.players import MaskedImage
from captum_gefa.games.text.function import FunctionGame
from captum_gefa.games.text.players import Players
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.games.text.tokens import tokenize
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.storage.fingerprints import digest

#: The most numbers that a memory of embeddings holds.
MEMORY = 2**24


class Embeddings:
    """Unit vectors from an encoder, which is not asked again for what it has encoded."""

    def __init__(self, what: str, encoder: Model, assumptions: Assumptions) -> None:
        self.what, self.encoder, self.assumptions = what, encoder, assumptions
        self._known: dict[Hashable, Tensor] = {}

    def __call__(self, keys: Sequence[Hashable], encode: Callable[[list[int]], Any]) -> Tensor:
        """One vector per key. `encode` gets the positions of the keys that are new."""
        if self.assumptions.repeating or self.assumptions.noisy:
            return self._unit(encode(list(range(len(keys)))), len(keys))
        new = {key: row for row, key in enumerate(keys) if key not in self._known}
        vectors = self._unit(encode(list(new.values())), len(new)) if new else ()
        fresh = dict(zip(new, vectors, strict=True))
        found = torch.stack([fresh[key] if key in fresh else self._known[key] for key in keys])
        # Once it is full, the earliest stay: nearly empty and nearly full coalitions recur most.
        if len(self._known) * found.shape[1] < MEMORY:
            self._known.update(fresh)
        return found

    def _unit(self, output: Any, count: int) -> Tensor:
        vectors = self.encoder.read(getattr(output, "pooler_output", output), count)
        if vectors.ndim != 2 or len(vectors) != count:
            raise ValueError(
                f"the {self.what} encoder was given {count} rows and returned shape "
                f"{tuple(vectors.shape)}; it must return one vector for each"
            )
        return torch.nn.functional.normalize(vectors.float(), dim=1)


class TokenCaption:
    """A text for a Hugging Face model, tokenised once. Absent words lose their tokens."""

    def __init__(
        self, reader: TokenModel, assumptions: Assumptions, text: str, players: Players, name: str
    ) -> None:
        tokenizer, self._encoder = reader.tokenizer, Model(reader.model.get_text_features)  # type: ignore[union-attr]
        tokens = tokenize(tokenizer, text, players, limit=reader.limit, name=name)
        self.players, self.n_tokens = tokens.players, len(tokens.ids)
        self._ids = replace(reader.masked_ids(tokens), pad_id=tokenizer.pad_token_id or 0)
        # SigLIP reads the last position, so it needs rows padded to its full width.
        self._width = reader.limit if "siglip" in reader.config.model_type else None
        self._inputs = {"input_ids", *tokenizer.model_input_names}
        self._embeddings = Embeddings("text", self._encoder, assumptions)
        self.active = self._ids.sizes(self.players.n_players)[0] > 0

    def __call__(self, masks: Tensor) -> Tensor:
        inputs = self._ids.inputs(Queries.of(masks))
        lengths = inputs["attention_mask"].sum(1).tolist()
        keys = [
            tuple(ids[:n]) for ids, n in zip(inputs["input_ids"].tolist(), lengths, strict=True)
        ]

        def encode(rows: list[int]) -> Any:
            given = {k: self._padded(k, v[rows]) for k, v in inputs.items() if k in self._inputs}
            return self._encoder.run(self._encoder.function, **given)

        return self._embeddings(keys, encode)

    def _padded(self, name: str, rows: Tensor) -> Tensor:
        fill = self._ids.pad_id if name == "input_ids" else 0
        missing = (self._width or rows.shape[1]) - rows.shape[1]
        return torch.nn.functional.pad(rows, (0, missing), value=fill)


class StringCaption:
    """A text for a function from strings to vectors."""

    def __init__(
        self, encoder: Model, assumptions: Assumptions, text: str, players: Players
    ) -> None:
        self._encode = encoder.answer
        self._writer = FunctionGame(encoder, text, None, players)
        self._embeddings = Embeddings("text", encoder, assumptions)
        self.players, self.n_tokens = self._writer.players, None
        self.active = torch.ones(self.players.n_players, dtype=torch.bool)

    def __call__(self, masks: Tensor) -> Tensor:
        texts = [self._writer.question(mask) for mask in masks.tolist()]
        return self._embeddings(texts, lambda rows: self._encode([texts[row] for row in rows]))


class ImageTextGame(ModelGame):
    """The cosine similarity of an image and a text. The image's players come first."""

    #: It answers with both unit vectors, for a run that crosses them.
    crossed = False

    def __init__(
        self,
        encoder: Model,
        assumptions: Assumptions,
        image: MaskedImage,
        caption: TokenCaption | StringCaption,
        batch_size: int | str,
    ) -> None:
        self.encode_image, self.image, self.caption = encoder.answer, image, caption
        self.stochastic, self.assumptions = None, assumptions
        self.split = image.segments.count
        self.n_players = self.split + caption.players.n_players
        self.device = image.inputs.device
        self._embeddings = Embeddings("image", encoder, assumptions)
        set_batch_size(self, batch_size, "batch_size", image.inputs.numel(), encoder)

    def evaluate(self, queries: Queries) -> Tensor:
        parts, words = queries.masks[:, : self.split], queries.masks[:, self.split :]
        keys = [digest(row) for row in np.packbits(parts.cpu().numpy(), axis=1)]
        images = self._embeddings(keys, lambda rows: self.encode_image(self.image(parts[rows])))
        texts = self.caption(words).to(images.device)
        if images.shape != texts.shape:
            raise ValueError(
                f"model: images get vectors of {images.shape[1]} numbers and texts of "
                f"{texts.shape[1]}; they must share one space"
            )
        return torch.stack([images, texts], 1) if self.crossed else (images * texts).sum(1)

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        active = torch.cat([self.image.active, self.caption.active.to(self.device)])
        return active.expand(len(examples), -1)

    def example_name(self, example: int) -> str:
        return f"{self.image.canvas.name} with {self.caption.players.text!r:.60}"

    def n_tokens(self) -> int | None:
        return self.caption.n_tokens

    def fingerprint(self) -> dict[str, str]:
        text = self.caption.players
        own = {"text": digest(text.text), "text_players": digest(text.spans)}
        return self.image.fingerprint() | own

    def describe(self) -> Description:
        image, text = self.image.describe(), self.caption.players
        names = image.player_names or [str(i) for i in range(self.split)]
        spans = [[start, end, self.split + player] for start, end, player in text.spans]
        return replace(
            image,
            player_names=[*names, *text.names],
            output_names=["cosine similarity"],
            notes={"text": text.text, "spans": spans, "crossed": self.crossed},
        )
