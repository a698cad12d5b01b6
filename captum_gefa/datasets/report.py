"""What a finished job returns."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc


@dataclass(frozen=True)
class Report:
    """A finished job. Its values are on disk: `pandas.read_parquet(report.folder)`.

    Attributes
    ----------
    folder : Path
    n_rows : int
        The dataset's rows, bad ones included.
    n_bad : int
        Rows that have a cause in the column `error` instead of values.
    n_resumed : int
        Rows that earlier calls had finished.
    n_check_queries : int
        What the model was asked to tell that it is still the folder's; 0 for a new job.
    seed, control_variate
        As the job chose them.
    """

    folder: Path
    n_rows: int
    n_bad: int
    n_resumed: int
    seed: int
    control_variate: str
    n_check_queries: int = 0

    def bad_rows(self) -> pd.DataFrame:
        """The columns `row` and `error` of the rows that could not be explained."""
        is_bad = pc.field("error").is_valid()
        return pd.read_parquet(self.folder, columns=["row", "error"], filters=is_bad)
