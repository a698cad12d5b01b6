import numpy as np
import pandas as pd

from shap_adapters import GEFAExplainer

frame = pd.DataFrame({"a": [0.0, 2.0], "b": ["x", "y"]})
explanation = GEFAExplainer(lambda rows: rows["a"] + (rows["b"] == "y"), frame[:1])(frame[1:])
assert np.allclose(explanation.values, [[2, 1]])
