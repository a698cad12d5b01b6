"""Running a model on token ids with some tokens absent, in batches of similar length."""

from abc import abstractmethod
from collections.abc import Iterator

from torch import Tensor

from captum_gefa.engine.queries.game import Queries, Rows
from captum_gefa.games.base import REMOVABLE, ModelGame, set_batch_size
from captum_gefa.games.text.masked_ids import MaskedIds
from captum_gefa.models.assumptions import PADDING
from captum_gefa.models.forms import EMBEDDING_WIDTH

# On the CPU and on an accelerator: the padding that costs about as much as one more model call.
_SPARE_TOKENS = (32, 2048)
#: A model that skips padding still spends about a tenth of a token's work on it.
_SKIPPED = 10


class TokenGame(ModelGame):
    """A game over `MaskedIds`. A subclass writes `score` and `fingerprint`."""

    #: The most tokens in a batch, padding included, besides `batch_size` rows. None: any number.
    max_tokens: int | None = None
    #: The width of the batch that `batches` has just given, until it is evaluated.
    _next_width: int | None = None

    def __init__(self, tokens: MaskedIds, n_players: int) -> None:
        self.tokens = tokens
        self.n_players = n_players
        self.n_examples = len(tokens.ids)
        self.device = tokens.ids.device
        if tokens.absence == "remove" and not tokens.keep_width and tokens.owners.numel():
            self.removable_cost = REMOVABLE * float((tokens.owners >= 0).float().mean())

    def set_batching(self, requested: int | str) -> None:
        """A number counts rows. "auto" counts tokens, so that short rows go in larger batches."""
        set_batch_size(self, requested, "batch_size", EMBEDDING_WIDTH)
        self.max_tokens = self.batch_size if self.shrinks else None

    @abstractmethod
    def score(self, inputs: dict[str, Tensor], queries: Queries) -> Tensor:
        """The model's outputs for `MaskedIds.inputs`."""

    def skips_padding(self) -> bool:
        """Whether the model does most of its work only on real tokens."""
        return False

    def tokens_in_row(self, width: int) -> int:
        """What a row of this width counts towards `max_tokens`."""
        return width

    def evaluate(self, queries: Queries) -> Tensor:
        width, self._next_width = self._next_width, None
        with self.tokens.zeroing():
            return self.score(self.tokens.inputs(queries, width), queries)

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        return self.tokens.sizes(self.n_players)[examples] > 0

    def n_tokens(self) -> int:
        return self.tokens.ids.shape[1]

    def batches(self, queries: Queries) -> Iterator[Rows]:
        """Longest rows first, so that a lack of memory shows at once."""
        lengths, pads = self.tokens.lengths(queries), self.assumptions.holds(PADDING)
        if pads and self.assumptions.trying:  # every row gets all the padding that it ever could
            lengths = lengths.fill_(max(self.tokens.ids.shape[1], 1))
        lengths, order = lengths.sort(descending=True, stable=True)
        widths = lengths.tolist()
        spare = _SPARE_TOKENS[self.device.type != "cpu"] if pads else 0
        spare *= _SKIPPED if self.skips_padding() else 1
        start = 0
        while start < len(widths):
            size = self.rows_at_once
            if self.max_tokens is not None:
                size = min(size, max(self.max_tokens // self.tokens_in_row(widths[start]), 1))
            stop = start + _fitting(widths[start : start + size], spare)
            self._next_width = widths[start]
            yield order[start:stop]
            start, self._next_width = stop, None


def _fitting(widths: list[int], spare: int) -> int:
    """How many of these descending rows need at most `spare` tokens of padding."""
    for count, width in enumerate(widths):
        spare -= widths[0] - width
        if spare < 0:
            return count
    return len(widths)
