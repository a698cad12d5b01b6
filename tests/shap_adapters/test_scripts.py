import re
import runpy
import sys

import matplotlib.pyplot as plt
import pytest

from tests.conftest import ROOT


def run(monkeypatch, script, *args):
    monkeypatch.setattr(sys, "argv", [script, *map(str, args)])
    return runpy.run_path(str(ROOT / script))["main"]()


def test_the_census_example_ends_in_a_beeswarm(shared, tmp_path, monkeypatch, capsys):
    picture = tmp_path / "new" / "beeswarm.png"
    args = "--quick", "--data", shared, "--output", picture
    run(monkeypatch, "examples/census_beeswarm.py", *args)
    printed = capsys.readouterr().out
    assert float(re.search(r"held-out rows: (\S+)", printed)[1]) > 0.85
    assert re.search(r"marital status +[A-Z]", printed)
    assert "occupation" in [label.get_text() for label in plt.gcf().axes[0].get_yticklabels()]
    assert plt.imread(picture).std() > 0


def test_the_census_example_says_where_it_looked(tmp_path, monkeypatch, capsys):
    with pytest.raises(SystemExit):
        run(monkeypatch, "examples/census_beeswarm.py", "--data", tmp_path)
    assert "adult.data does not exist" in capsys.readouterr().err
