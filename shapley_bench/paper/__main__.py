"""`python -m shapley_bench.paper`."""

from shapley_bench.paper import main

if __name__ == "__main__":
    raise SystemExit(main())
