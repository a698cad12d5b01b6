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


PEOPLE = """\
31, Private, 1200, Masters, 14, Divorced, Sales, Unmarried, White, Female, 0, 0, 45, Peru, >50K
58, ?, 3400, HS-grad, 9, Widowed, ?, Unmarried, Black, Male, 500, 0, 20, Cuba, <=50K
"""


def read_census(tmp_path, text):
    (tmp_path / "adult.data").write_text(text)
    script = runpy.run_path(str(ROOT / "examples/census_beeswarm.py"))
    return script["read_census"](tmp_path / "adult.data")


@pytest.mark.parametrize(
    "text",
    [
        PEOPLE.replace(", ", ";"),
        PEOPLE.replace(", ", "\t"),
        PEOPLE.replace("\n", ",\n"),
        PEOPLE.replace("Masters", "Masters "),
        PEOPLE + "," * 14 + "\n\n",
    ],
)
def test_the_census_file_as_spreadsheets_save_it(tmp_path, text):
    people = read_census(tmp_path, text)
    assert people.equals(read_census(tmp_path, PEOPLE))
    assert people["age"].tolist() == [31, 58]
    assert people["occupation"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PEOPLE.replace("58", "about 58"), "row 2 has 'about 58' for age"),
        ("Census" + "," * 14 + "\n" + PEOPLE, "row 1 has 'Census' for age"),
        (PEOPLE[:-20], "row 2 has (nan|None) for income"),
        (PEOPLE.replace("\n", ", 7\n"), "16 columns, not 15"),
    ],
)
def test_a_census_file_that_would_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_census(tmp_path, text)
