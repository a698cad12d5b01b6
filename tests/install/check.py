"""Install the committed project as strangers do, and use it outside the checkout.

The core comes from a wheel and from a git URL, and runs the README's first example. Each extra is
installed alone, and runs the script of its name in `extras/`. The lowest declared versions run
tests: once with every extra, and once without those that lift the core's own bounds, as shap lifts
NumPy's. uv shares downloads between them.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
UV = (sys.executable, "-m", "uv", "--quiet")
CORE_TESTS = [f"tests/{name}" for name in ("engine", "attr", "result", "plots", "test_mps.py")]
README_TEST = "tests/test_docs.py::test_examples_run[README.md]"
#: name: (extras, tests)
LOWEST = {
    "lowest": (["all"], [*CORE_TESTS, "tests/models", "tests/games", "tests/explain", README_TEST]),
    "lowest-core": (["datasets", "demo"], CORE_TESTS),
}
TEST_TOOLS = ("pytest", "hypothesis", "peft", "polars")


def run(folder, *command, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = [str(part) for part in command]
    subprocess.run(words, cwd=folder, env=inherited | variables, check=True)


def build_wheel(folder):
    run(folder, "git", "clone", "--quiet", ROOT, "clone")
    run(folder, *UV, "build", "--out-dir", "dist", "clone")  # through the source distribution
    shutil.rmtree(folder / "clone")
    return next((folder / "dist").glob("*.whl"))


def cases(wheel):
    """(name, a function of the shared folder and an empty one, which raises if the case fails)."""
    for name, requirement, code in uses(wheel):
        yield name, partial(use, requirement, code)
    for name, (extras, tests) in LOWEST.items():
        yield name, partial(try_lowest, wheel, extras, tests)


def uses(wheel):
    """(name, requirement, the code that uses it)."""
    first = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    yield "wheel", wheel, first + script("core")
    yield "git", f"captum-gefa @ git+{ROOT.as_uri()}", first
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [
        name for name in project["optional-dependencies"] if name not in ("all", "demo", "dev")
    ]
    for extra in extras:
        yield extra, f"{wheel}[{extra}]", script(extra)
    yield "all", f"{wheel}[all]", "\n".join(map(script, extras))


def script(name):
    return (Path(__file__).parent / "extras" / f"uses_{name}.py").read_text("utf-8")


def install(folder, *arguments):
    run(folder, *UV, "pip", "install", "--python", folder / "env", *arguments)


def run_python(folder, work, *arguments):
    cache = str(folder / "bytecode")  # it outlives each environment
    run(work, folder / "env" / "bin" / "python", *arguments, PYTHONPYCACHEPREFIX=cache)


def use(requirement, code, folder, work):
    (work / "use.py").write_text(code, "utf-8")
    install(folder, requirement)
    run_python(folder, work, "use.py")


def try_lowest(wheel, extras, tests, folder, work):
    run(folder, "git", "clone", "--quiet", ROOT, work)
    chosen = [f"--extra={extra}" for extra in extras]
    install(folder, "--resolution=lowest-direct", "-r", work / "pyproject.toml", *chosen)
    pins = work / "pins.txt"  # so that the tests' own tools upgrade nothing
    pins.write_bytes(subprocess.check_output([*UV, "pip", "freeze", "--python", folder / "env"]))
    install(folder, "--constraint", pins, wheel, *TEST_TOOLS)
    run_python(folder, work, "-m", "pytest", "--quiet", *tests)


def works(folder, python, case):
    try:
        run(folder, *UV, "venv", "--clear", "--python", python, "env")
        case(folder, Path(tempfile.mkdtemp(dir=folder)))
    except subprocess.CalledProcessError:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--only", nargs="+", help="wheel, git, lowest, lowest-core, or extras")
    args = parser.parse_args()
    python = shutil.which(args.python) or parser.error(f"--python: {args.python} is not found")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        known = dict(cases(build_wheel(folder)))
        if unknown := set(args.only or ()) - set(known):
            parser.error(f"--only takes {', '.join(known)}, not {', '.join(sorted(unknown))}")
        outcomes = {name: works(folder, python, known[name]) for name in args.only or known}
    for name, outcome in outcomes.items():
        print(f"{name}: {'works' if outcome else 'FAILED'}")
    return int(not all(outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
