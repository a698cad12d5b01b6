import re
import runpy
import sys

import matplotlib.pyplot as plt
import pytest

from tests.conftest import ROOT
from tests.learned.helpers import BRIEF

pytestmark = pytest.mark.filterwarnings(BRIEF)


@pytest.fixture
def printed(monkeypatch, capsys):
    def run(script, *args):
        monkeypatch.setattr(sys, "argv", [script, *map(str, args)])
        runpy.run_path(str(ROOT / script))["main"]()
        return capsys.readouterr().out

    return run


def test_the_digits_example(printed, tmp_path):
    text = printed("examples/fastshap_digits.py", "--quick", "--output", tmp_path)
    assert float(re.search(r"sign agreement +(\S+)%", text)[1]) > 70
    assert "±" in text
    assert plt.imread(tmp_path / "fastshap_digits.png").std() > 0


def test_the_census_benchmark_runs(printed, shared, tmp_path):
    name = "data/tabular/adult/adult.data"
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text("\n".join((shared / name).read_text().splitlines()[:1500]))
    args = "--data", tmp_path, "--output", tmp_path / "explainer", "--epochs", 1, "--rows", 3
    text = printed("benchmarks/learned_census.py", *args)
    assert float(re.search(r"refine, linear +48 +(\S+)", text)[1]) < 0.1
    assert "Rows per second" in text
