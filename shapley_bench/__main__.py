"""`python -m shapley_bench`."""

from shapley_bench.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
