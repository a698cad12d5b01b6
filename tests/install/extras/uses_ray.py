import pandas as pd
import torch

from captum_gefa import explain_dataset

explain_dataset(torch.nn.Linear(4, 1), torch.randn(30, 4), "explained on Ray", workers=1)
assert len(pd.read_parquet("explained on Ray")) == 30
