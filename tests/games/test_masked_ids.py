import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.text.masked_ids import MaskedIds
from captum_gefa.games.text.token_game import TokenGame
from captum_gefa.models.assumptions import PADDING
from captum_gefa.models.embeddings import unused_id


class Recording(TokenGame):
    """Scores a row by its tokens and their positions, and keeps each batch's attention mask."""

    def __init__(self, tokens, n_players):
        super().__init__(tokens, n_players)
        self.seen = []
        if tokens.pad_id is not None:
            self.assumptions.trusted.add(PADDING)

    def score(self, inputs, queries):
        ids, mask = inputs["input_ids"], inputs["attention_mask"]
        self.seen.append(mask)
        return (ids * mask * torch.arange(1, ids.shape[1] + 1)).sum(1)

    def fingerprint(self):
        return {}


@given(
    seed=st.integers(0, 99),
    absence=st.sampled_from(["remove", "mask"]),
    pad_id=st.sampled_from([None, 7]),
    batch_size=st.sampled_from([1, 5, "auto"]),
)
def test_batches_equal_a_plain_loop(seed, absence, pad_id, batch_size):
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(1, 50, (3, 9), generator=generator)
    owners = torch.randint(-1, 4, (3, 9), generator=generator)
    real = torch.rand(3, 9, generator=generator) < 0.8
    masks = torch.rand(30, 4, generator=generator) < 0.5
    examples = torch.arange(30) % 3
    game = Recording(MaskedIds(ids, owners, absence, mask_id=99, pad_id=pad_id, real=real), 4)
    game.set_batching(batch_size)
    expected = []
    for mask, e in zip(masks, examples, strict=True):
        tokens = zip(ids[e][real[e]], owners[e][real[e]], strict=True)
        row = [int(i) if owner < 0 or mask[owner] else 99 for i, owner in tokens]
        row = [i for i in row if i != 99 or absence == "mask"]
        expected.append(sum(place * i for place, i in enumerate(row, 1)))
    assert ask(game, Queries(masks, examples, examples * 0)).tolist() == expected
    assert batch_size == "auto" or max(map(len, game.seen)) <= batch_size
    assert pad_id is not None or all(mask[:, 1:].all() for mask in game.seen)


def test_batching_by_length_wastes_little_and_bounds_tokens():
    generator = torch.Generator().manual_seed(0)
    masks = torch.rand(2000, 100, generator=generator) < torch.rand(2000, 1, generator=generator)
    game = Recording(MaskedIds(torch.arange(100)[None], torch.arange(100)[None], pad_id=0), 100)
    game.set_batching("auto")
    ask(game, Queries.of(masks))
    assert sum(mask.numel() for mask in game.seen) < 1.05 * masks.sum()
    assert max(mask.numel() for mask in game.seen) <= game.max_tokens
    assert len(game.seen) < 100


@pytest.mark.parametrize(
    ("row", "expected"), [([5, 6, 7, 0], [5, 7, 0, 0]), ([0, 5, 6, 7], [0, 0, 5, 7])]
)
def test_a_fixed_width_keeps_its_padding_side(row, expected):
    ids = torch.tensor([row], dtype=torch.int32)
    owners = (ids.long() - 5).clamp(min=-1)
    tokens = MaskedIds(ids, owners, pad_id=0, real=ids != 0, keep_width=True)
    inputs = tokens.inputs(Queries.of(torch.tensor([[True, False, True], [True] * 3])))
    assert inputs["input_ids"].tolist() == [expected, row]
    assert inputs["input_ids"].dtype == torch.int32
    assert inputs["attention_mask"].tolist() == (inputs["input_ids"] != 0).long().tolist()


def test_zeroing_serves_a_plain_module_and_leaves_no_hook():
    model = torch.nn.Sequential(torch.nn.Embedding(4, 3))
    ids = torch.tensor([[0, 1, 2, 3]])
    tokens = MaskedIds(ids, ids, "zero", zero_id=unused_id(model))
    present = torch.tensor([[True, False, True, False]])
    with tokens.zeroing():
        vectors = model(tokens.inputs(Queries.of(present))["input_ids"])
    assert torch.equal(vectors, model(ids) * present[..., None])
    assert not model[0]._forward_hooks
    assert not model[0]._forward_pre_hooks
    with pytest.raises(ValueError, match="token embedding"):
        unused_id(torch.nn.Linear(2, 2))
