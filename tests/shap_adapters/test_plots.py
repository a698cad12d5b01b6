import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap

from shap_adapters import GEFAExplainer
from tests.shap_adapters.helpers import image_masker, probabilities, sentiment, table, tangled


def mixed_frame():
    frame = pd.DataFrame(table(20, 3), columns=["age", "lat", "lon"])
    frame.insert(0, "city", pd.Categorical(["Lima", "Oslo", "Pune", "Lima"] * 5))
    frame["visits"] = pd.array([1, None, 3, 4] * 5, dtype="Int64")
    frame["since"] = pd.date_range("2020-01-01", periods=20)
    return frame


def score(rows):
    rest = (rows.city == "Oslo") + rows.visits.fillna(0) / 9 + rows.since.dt.day / 50
    return 3 * rows.age + rows.lat * rows.lon + rest


@pytest.fixture(scope="module", params=["numbers", "mixed", "grouped", "one class"])
def explanation(request):
    frame = mixed_frame()
    if request.param in ("mixed", "grouped"):
        groups = {"place": ["lat", "lon"]} if request.param == "grouped" else None
        return GEFAExplainer(score, frame[:5], groups=groups)(frame)
    frame = frame[["age", "lat", "lon"]]
    if request.param == "numbers":
        return GEFAExplainer(tangled, shap.maskers.Partition(frame))(frame, error_bounds=True)
    return GEFAExplainer(probabilities, frame)(frame)[:, :, 1]


def labels():
    return " ".join(text.get_text() for text in plt.gcf().findobj(plt.Text))


@pytest.mark.parametrize(
    "draw",
    [
        lambda e: shap.plots.waterfall(e[1], show=False),
        lambda e: shap.plots.force(e[7], matplotlib=True, contribution_threshold=0, show=False),
        lambda e: shap.plots.bar(e, show=False),
        lambda e: shap.plots.bar(e[1], show=False),
        lambda e: shap.plots.beeswarm(e, show=False),
        lambda e: shap.plots.heatmap(e, show=False),
    ],
    ids=["waterfall", "force", "bar", "one bar", "beeswarm", "heatmap"],
)
def test_plots_of_tables(explanation, draw):
    draw(explanation)
    assert "age" in labels()


def test_scatter_draws_the_values_against_the_data(explanation):
    shap.plots.scatter(explanation[:, "age"], x_jitter=0, show=False)
    points = np.asarray(plt.gcf().axes[0].collections[0].get_offsets(), dtype=float)
    age = explanation[:, "age"]
    np.testing.assert_allclose(
        sorted(points.tolist()), sorted(zip(age.data, age.values, strict=True))
    )


def test_the_interactive_force_plot(explanation):
    assert '"age"' in shap.plots.force(explanation[0]).html()


def test_the_bar_plot_takes_a_partition_maskers_tree():
    masker = shap.maskers.Partition(table(20, 3))
    ours = GEFAExplainer(tangled, masker)(table(2, 3))
    shap.plots.bar(ours, clustering=masker.clustering, clustering_cutoff=2, show=False)
    assert "Clustering cutoff" in labels()


def test_legacy_plots():
    frame = pd.DataFrame(table(10, 3), columns=["age", "lat", "lon"])
    explainer = GEFAExplainer(tangled, shap.kmeans(frame, 3))
    values = explainer.shap_values(frame)
    shap.summary_plot(values, frame, show=False)
    assert "lat" in labels()
    assert '"lat"' in shap.force_plot(explainer.expected_value, values[0], frame.iloc[0]).html()


@pytest.mark.parametrize("texts", [["not good at all", "good fun"], ["such good fun"]])
def test_text_plots(texts):
    ours = GEFAExplainer(sentiment, shap.maskers.Text(), output_names=["sour", "sweet"])(texts)
    page = shap.plots.text(ours, display=False)
    assert "sweet" in page
    assert "fun" in page
    assert "good" in shap.plots.text(ours[0, :, "sweet"], display=False)
    shap.plots.bar(ours[:, :, "sweet"].mean(0), show=False)
    assert "fun" in labels()


@pytest.mark.parametrize("n_images", [1, 2, 3])
@pytest.mark.parametrize("top", [1, 2])
def test_image_plots(n_images, top):
    images = np.random.default_rng(0).random((n_images, 4, 6, 3))
    images[:, 0, 0, 0] = [0, 1, 1][:n_images]

    def model(x):
        return np.stack([x[:, 0, 0, 0], 1 - x[:, 0, 0, 0], x.mean((1, 2, 3))], 1)

    names = ["light", "dark", "grey"]
    explainer = GEFAExplainer(model, image_masker(0.5, (4, 6, 3)), output_names=names, groups=3)
    ours = explainer(images, outputs=shap.Explanation.argsort.flip[:top])
    shap.plots.image(ours, show=False)
    titles = [axes.get_title() for axes in plt.gcf().axes if axes.get_title()]
    assert titles[::top] == ["dark", "light", "light"][:n_images]
    drawn = plt.gcf().axes[1].images[1].get_array()
    np.testing.assert_allclose(drawn, ours.values[0, ..., 0].sum(-1))
    np.testing.assert_array_equal(ours[0, :, :, :, 0].error_std, ours.error_std[0, ..., 0])
    np.testing.assert_array_equal((ours * 2).values, 2 * ours.values)
    shap.plots.image(explainer(images, outputs="grey"), show=False)


@pytest.mark.parametrize("dtype", ["object", "string", "category", "array"])
def test_scatter_of_text_with_missing_values(dtype):
    cities = pd.Series(["Lima", None, "Oslo", "Lima"] * 5, dtype=dtype.replace("array", "object"))
    frame = pd.DataFrame({"city": cities, "age": np.arange(20.0)})
    rows = frame.to_numpy() if dtype == "array" else frame

    def model(x):
        x = pd.DataFrame(x, columns=frame.columns)
        return x.city.isna() * x.age

    ours = GEFAExplainer(model, rows[:4], feature_names=["city", "age"])(rows)
    assert ours.values[1, 0] > 0 > ours.values[2, 0]
    shap.plots.scatter(ours[:, "city"], show=False)
    assert {"Lima", "Oslo", "nan"} <= set(labels().split())
    shap.plots.scatter(ours[:, "age"], color=ours, show=False)
    assert "city" in labels()
