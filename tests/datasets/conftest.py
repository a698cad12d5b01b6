import pytest

from captum_gefa.datasets import pace


class Clock:
    """Moves only when a test's model says so."""

    seconds = 0.0


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    own = Clock()
    monkeypatch.setattr(pace, "now", lambda: own.seconds)
    return own
