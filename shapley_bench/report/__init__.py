"""A benchmark's results as a table, a CSV file, one HTML page and plotly figures."""

from shapley_bench.report._csv import write_csv
from shapley_bench.report._page import write_html
from shapley_bench.report._plots import (
    auc_curves,
    bar,
    error_against_queries,
    image_maps,
    quadrant,
    time_against_features,
    time_against_samples,
)
from shapley_bench.report._table import table

__all__ = [
    "auc_curves",
    "bar",
    "error_against_queries",
    "image_maps",
    "quadrant",
    "table",
    "time_against_features",
    "time_against_samples",
    "write_csv",
    "write_html",
]
