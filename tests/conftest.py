"""Shared fixtures. GEFA_DATA names the folder that holds `games/` and `data/`."""

import os
import re
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.simulated_gpu import simulated_gpus

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("GEFA_DATA", ROOT.parent / "shared"))
    if not (folder / "data").is_dir() or not (folder / "games").is_dir():
        pytest.skip(f"no games/ and data/ in {folder}; set GEFA_DATA")
    return folder


@pytest.fixture(scope="session")
def pretrained():
    """Call with a Hugging Face model's name before loading it; skips if it cannot be had."""
    hub = pytest.importorskip("huggingface_hub")

    def require(name):
        try:
            hub.hf_hub_download(name, "config.json", etag_timeout=10)
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
        return name

    return require


@pytest.fixture(autouse=True)
def simulation(request):
    """Without a CUDA device, tests marked `gpu` run on a simulated one, which this gives."""
    if torch.cuda.is_available() or not request.node.get_closest_marker("gpu"):
        yield None
    else:
        with simulated_gpus() as simulation:
            yield simulation


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """A test and its fixtures draw the same weights and default seeds in every run."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return (yield)


def pytest_report_header():
    real = torch.cuda.is_available()
    return f"tests marked gpu: {torch.cuda.get_device_name() if real else 'on a simulated device'}"


def pytest_collection_modifyitems(config, items):
    """`gpu(cards=n)` marks what cannot be simulated."""
    marks = [(item, item.get_closest_marker("gpu")) for item in items]
    cards = torch.cuda.device_count()
    lacking = [item for item, mark in marks if mark and mark.kwargs.get("cards", 0) > cards]
    config.hook.pytest_deselected(items=lacking)
    items[:] = [item for item in items if item not in lacking]


def forbid_skip(report):
    """Or, on a machine that has only some of the extras, skip what needs the others."""
    missing = (
        re.search(r"No module named '[\w.]+'", str(report.longrepr)) if report.failed else None
    )
    if missing and os.environ.get("GEFA_SKIP_MISSING"):
        report.outcome, report.longrepr = "skipped", (report.fspath, None, missing[0])
    if report.skipped and os.environ.get("GEFA_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"GEFA_NO_SKIPS is set, and this was skipped: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip((yield))
