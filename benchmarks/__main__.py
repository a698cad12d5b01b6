"""`python -m benchmarks` lists the parts, and `python -m benchmarks PART ...` runs one."""

import ast
import os
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def parts() -> dict[str, Path]:
    """Each script and package here that can be run. None is imported: most need an extra."""
    files = {path.stem: path for path in FOLDER.glob("[a-z]*.py")}
    files |= {path.parent.name: path for path in FOLDER.glob("*/__main__.py")}
    runnable = (name for name, path in files.items() if "def main(" in path.read_text("utf-8"))
    return {name: files[name] for name in sorted(runnable)}


def summary(path: Path) -> str:
    return (ast.get_docstring(ast.parse(path.read_text("utf-8"))) or "").partition("\n")[0]


def main(argv: list[str]) -> int:
    known = parts()
    if not argv or argv[0] in ("-h", "--help"):
        print("usage: python -m benchmarks PART [--help | ARGUMENT ...]\n")
        print("\n".join(f"{name:16} {summary(path)}" for name, path in known.items()))
        return 0
    name, *arguments = argv
    if name not in known:
        print(f"{name!r} is no part. The parts are {', '.join(known)}.", file=sys.stderr)
        return 2
    paths = os.pathsep.join(filter(None, [str(FOLDER.parent), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, str(known[name]), *arguments]
    return subprocess.call(command, env=os.environ | {"PYTHONPATH": paths})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
