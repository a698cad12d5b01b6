"""The speed benchmark's measurements, against enumeration and closed forms."""

import math
import time
from statistics import fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from benchmarks.speed.__main__ import compare, main, parse
from benchmarks.speed.budgets import Judge, find_budgets, search
from benchmarks.speed.extras import time_pixels
from benchmarks.speed.memory import Recall
from benchmarks.speed.peers import PEERS, STANDARD
from benchmarks.speed.timing import timed
from benchmarks.speed.works import ATTRIBUTE, Case, Work, image_case, text_case
from captum_gefa import shapley_values
from tests.reference import all_masks, exact_shapley, relative_error
from tests.text_models import classifier

PLAYERS = 12


class Network(nn.Module):
    """A saturating game that counts its queries."""

    def __init__(self, seed=0):
        super().__init__()
        self.weights = torch.randn(PLAYERS, 8, generator=torch.Generator().manual_seed(seed))
        self.rows = 0

    def forward(self, masks):
        self.rows += len(masks)
        return (masks.float() @ self.weights.to(masks.device)).tanh().sum(1)


def small_work(seed=0, device="cpu", **options):
    model = Network(seed)

    def ours(queries, seed):
        return shapley_values(model, PLAYERS, queries, seed=seed, device=device).values

    case = Case(model, torch.ones(1, PLAYERS, device=device), {ATTRIBUTE: ours})
    return Work("small", model, [case], batch_sizes=(64, 4), **options)


@given(st.floats(2, 128), st.floats(0.5, 4), st.floats(1, 200))
def test_the_search_inverts_a_power_law(needed, power, most):
    found = search(lambda budget: (needed / budget) ** power, 1, 8, 2, most)
    assert found == (pytest.approx(needed) if needed <= most else math.inf)


@pytest.mark.parametrize("peer", PEERS, ids=lambda peer: peer.name)
def test_a_peer_plays_the_game_within_its_budget(peer):
    model = Network()
    values = peer.explain(model, torch.ones(1, PLAYERS), 2400, 0, 64)
    assert model.rows == pytest.approx(2400, rel=0.05)
    assert relative_error(values[0], exact_shapley(model, PLAYERS)) < 0.02


def test_the_budgets_reach_the_errors_by_enumeration(tmp_path):
    work = small_work(seeds=4)
    judge, truth = Judge(work, tmp_path), exact_shapley(work.model, PLAYERS)
    case, goal = work.cases[0], judge.goal(8)

    def true_error(explain, runs):
        return fmean(relative_error(explain(seed)[0], truth) for seed in range(500, 500 + runs))

    assert relative_error(judge.reference[0][0], truth) < judge.goal(32) / 5
    eight = true_error(lambda s: STANDARD.explain(work.model, case.inputs, 8 * PLAYERS, s, 64), 60)
    assert eight == pytest.approx(goal, rel=0.25)
    queries = math.ceil(judge.our_budget(8) * PLAYERS)
    assert (
        0.5 * goal < true_error(lambda seed: case.calls[ATTRIBUTE](queries, seed), 20) < 1.5 * goal
    )


def test_a_second_run_asks_only_enough_to_know_the_game_again(tmp_path):
    first = Judge(small_work(seeds=1), tmp_path)
    budgets = find_budgets(first, PEERS[::2])
    first.save()
    again = small_work(seeds=1)
    assert find_budgets(Judge(again, tmp_path), PEERS[::2]) == budgets
    assert again.model.rows == 4
    with pytest.raises(SystemExit, match="another model"):
        Judge(small_work(seed=1), tmp_path)


def test_the_clock_tells_the_model_from_the_rest_and_stops_a_loser():
    model = nn.Identity()
    model.forward = time.sleep
    timing = timed(model, lambda: [model(0.05), time.sleep(0.05)])
    assert 0.05 <= timing.inside <= timing.seconds - 0.05
    assert timed(model, lambda: [model(0.01) for _ in range(1000)], limit=0.03).values is None


@pytest.mark.parametrize("target", [0, 1e6])
def test_a_comparison_is_held_to_its_target(target, tmp_path, capsys):
    args = parse(["--only", "mlp", "--rounds", "1", "--output", str(tmp_path)])
    assert compare(small_work(target=target, seeds=1, large=False), args) == (target == 0)
    assert capsys.readouterr().out.count("fastest peer's time over ours") == 2


def test_the_command_runs(tmp_path, capsys):
    options = ["--inputs", "40", "--rounds", "1", "--no-other-peers", "--output", str(tmp_path)]
    main(["--only", "mlp", *options])
    printed = capsys.readouterr().out
    assert "40 rows of a 30-feature MLP" in printed
    assert printed.count("our time inside the model") == 2


@torch.no_grad()
def test_the_peers_and_ours_get_the_same_image_and_text():
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    model = timm.create_model("resnet10t").eval()
    text = text_case(*classifier(), "not a bad film")
    for case in (image_case(model, 5 * torch.randn(3, 32, 32), 16), text):
        truth = exact_shapley(case.forward, case.n_players)
        errors = [
            relative_error(call(2**case.n_players, 0)[0], truth) for call in case.calls.values()
        ]
        assert max(errors) < 1e-3


def test_the_papers_setting_at_a_small_budget(capsys):
    model = pytest.importorskip("timm").create_model("inception_v3").eval()
    time_pixels(model, 4)
    assert "299 x 299 pixels, 4 queries" in capsys.readouterr().out


@pytest.mark.gpu
def test_outputs_from_a_gpu_are_recalled_and_judged(tmp_path):
    work, masks = small_work(device="cuda", seeds=1), all_masks(PLAYERS)[::50]
    recalled = Recall(work.cases[0], tmp_path / "outputs")(masks.cuda())
    torch.testing.assert_close(recalled.cpu(), Network()(masks), atol=1e-4, rtol=0)
    values = PEERS[2].explain(work.model, work.cases[0].inputs, 2400, 0, 64)
    judge = Judge(work, tmp_path)
    assert judge.error([values]) < judge.goal(32)
