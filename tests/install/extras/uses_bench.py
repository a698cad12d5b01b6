import subprocess
import sys
from pathlib import Path

command = [Path(sys.executable).with_name("shapley-bench"), "--dataset", "monks"]
subprocess.run([*command, "--num-samples", "2", "--seeds", "1", "--budgets", "4"], check=True)
assert "GEFA" in Path("shapley-bench.html").read_text("utf-8")
