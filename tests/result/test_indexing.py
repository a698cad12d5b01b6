import pytest
import torch

from captum_gefa import GEFA
from captum_gefa.engine.options import Options
from captum_gefa.solve import solve
from tests.engine.games import Rows


def test_a_slice_keeps_each_examples_own_groups():
    inputs, groups = torch.arange(12.0).view(4, 3), torch.tensor([[0, 0, 1], [0, 1, 1]] * 2)
    result = GEFA(lambda x: x.sum(1)).explain(inputs, feature_mask=groups)
    assert result[1::2].attributions.tolist() == [[3, 9, 9], [9, 21, 21]]
    assert result[-1].attributions.tolist() == [[9, 21, 21]]


def test_a_slice_across_games_drops_needless_padding():
    result = solve([Rows(2, 2, 1), Rows(2, 3, 1), Rows(1, 5, 1)], Options())
    assert torch.equal(result[1:4].values, result.values[1:4, :3])
    assert list(map(len, result[1:4].player_names)) == [2, 3, 3]
    assert len(list(result)) == 5
    for index, error in [(5, IndexError), (slice(3, 3), IndexError), ("a", TypeError)]:
        with pytest.raises(error, match="example"):
            result[index]


def test_a_list_or_a_mask_picks_in_its_own_order():
    result = solve([Rows(2, 2, 1), Rows(2, 3, 1), Rows(1, 5, 1)], Options())
    assert torch.equal(result[[3, 0, -3]].values, result.values[[3, 0, 2], :3])
    assert list(map(len, result[[3, 0, -3]].player_names)) == [3, 2, 3]
    assert torch.equal(result[result.n_queries > 4].values, result.values[2:])
    for index, error in [([], IndexError), ([True], IndexError), ([0.5], TypeError)]:
        with pytest.raises(error, match="example"):
            result[index]
