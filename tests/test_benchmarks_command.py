"""`python -m benchmarks` lists its parts and runs one."""

import re
from pathlib import Path

from benchmarks.__main__ import main, parts

ROOT = Path(__file__).parent.parent


def test_it_lists_the_scripts_and_not_their_helpers(capsys):
    assert main([]) == 0
    listed = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()[2:])
    assert {"score", "speed"} <= set(listed)
    assert "game_folder" not in listed


def test_every_part_stands_behind_a_figure():
    page = (ROOT / "docs" / "measurements.md").read_text("utf-8")
    assert set(re.findall(r"python -m benchmarks (\w+)", page)) == set(parts())


def test_a_part_gets_the_arguments_and_gives_the_status(capfd):
    assert main(["speed", "--only", "nothing"]) == 2
    assert "--only: nothing is none of" in capfd.readouterr().err


def test_an_unknown_part_is_named(capsys):
    assert main(["sped"]) == 2
    assert "'sped' is no part" in capsys.readouterr().err
