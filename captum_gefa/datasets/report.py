"""What a finished job returns."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.dataset as ds


@dataclass(frozen=True)
class Report:
    """What `explain_dataset` did. The values are on disk, for `read_dataset` or pandas.

    Attributes
    ----------
    folder : Path
        Where they are.
    n_rows : int
        The dataset's rows, bad ones included.
    n_bad : int
        Rows that have a cause in the column `error` instead of values.
    n_resumed : int
        Rows that earlier calls had finished.
    n_check_queries : int
        What the model was asked to tell that it is still the folder's; 0 for a new job.
    seed : int
        The one that was given, stored or drawn.
    control_variate : str
        The one that the job chose for its rows.
    """

    folder: Path
    n_rows: int
    n_bad: int
    n_resumed: int
    seed: int
    control_variate: str
    n_check_queries: int = 0

    def bad_rows(self) -> pd.DataFrame:
        """Give a frame with the `row`, any `id` and the `error` of each row that has no values."""
        is_bad, names = pc.field("error").is_valid(), ds.dataset(self.folder).schema.names
        columns = [name for name in ("row", "id", "error") if name in names]
        return pd.read_parquet(self.folder, columns=columns, filters=is_bad)
