import matplotlib
import pytest

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture(autouse=True)
def uncompiled_peers(monkeypatch):
    """On tables this small, Numba takes longer to compile SHAP's loops than Python to run them."""
    import shap  # here, so that a machine without it can run the other folders' GPU tests

    for module in shap.explainers._exact, shap.maskers._tabular, shap.utils._masked_model:
        for name, function in vars(module).copy().items():
            if hasattr(function, "py_func"):
                monkeypatch.setattr(module, name, function.py_func)
