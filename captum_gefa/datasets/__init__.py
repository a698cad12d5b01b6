"""Explaining a whole dataset into Parquet shards, in this process or on Ray."""

from captum_gefa._extras import require

require("pandas", "datasets")
require("pyarrow", "datasets")

from captum_gefa.datasets.explain import explain_dataset  # noqa: E402
from captum_gefa.datasets.read import read_dataset  # noqa: E402
from captum_gefa.datasets.report import Report  # noqa: E402

__all__ = ["Report", "explain_dataset", "read_dataset"]
