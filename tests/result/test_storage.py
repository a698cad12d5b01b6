import pickle
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from captum_gefa import GEFA, Result, shapley_values
from captum_gefa.games.base import Description
from captum_gefa.games.text.players import MAX_CHARACTERS
from captum_gefa.result import description_of, storage, with_description
from captum_gefa.result.fields import PER_EXAMPLE
from captum_gefa.storage import files as _files

WEIGHTS = torch.arange(1.0, 61, dtype=torch.float64)


def additive(masks):
    return masks.double() @ WEIGHTS


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "result.gefa"
    shapley_values(additive, 60, 100, 0).save(path)
    return path


def test_everything_survives_a_round_trip(tmp_path):
    inputs = (torch.arange(6.0).view(2, 3), torch.ones(2, 2, 2))
    result = GEFA(lambda a, b: a.prod(1) + b.sum((1, 2))).explain(inputs, seed=0)
    result.save(tmp_path / "résultat 1")
    loaded = Result.load(str(tmp_path / "résultat 1"))
    for name in (*PER_EXAMPLE, "attributions"):
        torch.testing.assert_close(getattr(loaded, name), getattr(result, name), atol=0, rtol=0)
    assert (loaded.seed, loaded.player_names) == (0, result.player_names)


@pytest.mark.parametrize("version", range(1, storage.VERSION + 1))
def test_every_version_opens_and_resumes(version):
    """The old outputs only give exact values if they meet their own coalitions."""
    old = Result.load(Path(__file__).with_name(f"result-v{version}.gefa"))
    assert old.n_queries.item() == 600
    assert old.player_names[0][:2] == ["p0", "p1"]
    torch.testing.assert_close(old.values[0], WEIGHTS)
    torch.testing.assert_close(shapley_values(additive, 60, 700, resume=old).values[0], WEIGHTS)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_cut_file_is_refused(saved, share):
    data = saved.read_bytes()
    saved.write_bytes(data[: int(len(data) * share)])
    with pytest.raises(ValueError, match="cut short"):
        Result.load(saved)


def test_a_changed_byte_is_noticed(saved):
    data = bytearray(saved.read_bytes())
    data[-200] ^= 1
    saved.write_bytes(data)
    with pytest.raises(ValueError, match="damaged"):
        Result.load(saved)


def test_foreign_files_are_refused(saved):
    save_file({"weight": torch.ones(2)}, saved)
    with pytest.raises(ValueError, match="not a captum-gefa Result"):
        Result.load(saved)
    saved.write_bytes(pickle.dumps({"values": [1.0]}))
    with pytest.raises(ValueError, match="not a captum-gefa Result"):
        Result.load(saved)


def test_a_newer_version_is_refused(saved):
    _files.write_tree(saved, storage.FORMAT, storage.VERSION + 1, {})
    with pytest.raises(ValueError, match="upgrade captum-gefa"):
        Result.load(saved)


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    before = saved.read_bytes()
    monkeypatch.setattr(_files.os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        shapley_values(additive, 60, 10).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_bad_paths_are_named(saved):
    result = Result.load(saved)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        result.save(saved.parent / "missing" / "a.gefa")
    with pytest.raises(IsADirectoryError, match="folder"):
        result.save(saved.parent)
    with pytest.raises(FileNotFoundError):
        Result.load(saved.parent / "missing.gefa")


def test_a_text_too_long_for_a_header_is_saved(saved):
    """At the limit of size, a text in Chinese is more than 100 MB of JSON."""
    result = Result.load(saved)
    long = with_description(result, Description(notes={"text": "汉" * MAX_CHARACTERS}))
    long.save(saved)
    assert description_of(Result.load(saved)).notes == description_of(long).notes


def test_a_saved_file_follows_the_umask(saved):
    plain = saved.with_name("plain")
    plain.touch()
    assert saved.stat().st_mode == plain.stat().st_mode


def test_a_checkpoint_of_version_3_opens_and_goes_on(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("checkpoint-v3.gefa"), tmp_path))
    assert Result.load(path).n_queries == 124
    torch.testing.assert_close(
        shapley_values(additive, 60, 700, checkpoint=path).values[0], WEIGHTS
    )
