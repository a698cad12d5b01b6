"""The page in Chromium, offline. GEFA_CHROMIUM names the browser if it is not on the PATH."""

import itertools
import os
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from shapley_bench import Benchmark, report
from tests.bench.report import made

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking \
--disable-component-update --disable-sync --js-flags=--max-opt=1,--single-threaded \
--disable-features=BackForwardCache,RenderDocument,WebUIOmniboxPopup,WebUIOmniboxAimPopup"
PLOTS = ("errors", "quadrant", "bar", "curves", "samples", "features")
PATIENCE = 120_000


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("GEFA_CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("no chromium on the PATH; install it or set GEFA_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET.split())


class Tab:
    """One tab and one file for all tests, since a reload need not compile plotly again."""

    def __init__(self, browser, path):
        context = browser.new_context(offline=True, viewport={"width": 1280, "height": 900})
        context.set_default_timeout(PATIENCE)
        self.page, self.path, self.made_by, self.complaints = context.new_page(), path, None, []
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", lambda error: self.complaints.append(error.message))
        self.page.on("request", self.check)

    def check(self, request):
        if not request.url.startswith(("data:", "blob:", self.path.as_uri())):
            self.complaints.append(request.url)

    def open(self, make, width=1280):
        """The page of the results that `make` returns."""
        self.page.set_viewport_size({"width": width, "height": 900})
        if make is not self.made_by:
            report.write_html(make(), self.path)
            assert self.path.stat().st_size < 7e6
            self.page.goto(self.path.as_uri())
            self.page.wait_for_selector("#report")
            self.made_by = make
        return self.page


@pytest.fixture(scope="module")
def shared_tab(browser, tmp_path_factory):
    return Tab(browser, tmp_path_factory.mktemp("page") / "report.html")


@pytest.fixture
def opened(shared_tab):
    shared_tab.complaints.clear()
    yield shared_tab.open
    assert shared_tab.complaints == []


@pytest.fixture
def usual(opened):
    """Its tests each start by going to a view."""
    return opened(made.usual)


def go(page, address):
    page.evaluate(
        """address => new Promise(done => {
            history.replaceState(null, "", "#elsewhere");
            addEventListener("hashchange", () => done(), {once: true});
            location.hash = address;
        })""",
        address,
    )
    return page


def picked(page):
    """Each pick's title, and its explainers."""
    cards = page.locator(".pick").all()
    return {c.locator("small").text_content(): c.locator("bdi").all_inner_texts() for c in cards}


def ranks(page):
    cells = page.locator("#scores tbody td:first-child")
    return [" ".join(text.split()) for text in cells.all_inner_texts()]


def visible(page, plot):
    return {trace["name"] for trace in traces(page, plot) if trace["visible"]}


def entry(page, plot, name):
    return page.locator(f"#{plot} .legend button", has_text=name)


def boxes(page, selector):
    return page.locator(selector).evaluate_all(
        "n => n.map(e => e.getBoundingClientRect().toJSON())"
    )


def names(page):
    return page.locator("#scores tbody .name bdi").all_text_contents()


def traces(page, plot):
    return page.locator(f"#{plot} .plot").evaluate("plot => plot.data")


def sections(page):
    return page.locator("section[id]:visible").evaluate_all("all => all.map(own => own.id)")


def assert_legible(page, plot):
    """No tick or title of an axis touches another, or leaves the plot."""
    (frame,) = boxes(page, f"#{plot} .plot")
    texts = boxes(page, f"#{plot} :is(.xtick text, .ytick text, .xtitle, .ytitle)")
    assert len(texts) >= 5, plot
    assert all(frame["left"] <= t["left"] and t["right"] <= frame["right"] + 1 for t in texts), plot
    for a, b in itertools.combinations(texts, 2):
        wide = min(a["right"], b["right"]) - max(a["left"], b["left"])
        tall = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(wide, tall) <= 0, plot


def test_a_real_run_puts_exact_values_first_where_the_budget_covers_them(opened):
    def wild(game, budget, seed):
        return 1e9 * np.arange(game.n_players)

    explainers = ["Exact", "GEFA", "Monte Carlo", wild, "Random"]
    settings = {"num_samples": 3, "seeds": 2, "budgets": [4, 16]}
    results = Benchmark(explainers, dataset="monks", **settings).run()
    page = opened(lambda: results)
    assert names(page) == [c.explainer for c in results.ranking(0, 4)] + ["Exact", "Random"]
    assert "Over this budget, so not ranked: Exact." in page.inner_text("#remarks")
    assert results[0].game in page.inner_text("#facts")
    assert sections(page) == ["errors", "quadrant", "bar", "curves", "samples"]
    assert all(page.locator(f"#{plot} .trace .point").count() for plot in sections(page))
    buttons = page.locator("#bar .modebar-btn").evaluate_all("b => b.map(e => e.dataset.title)")
    assert buttons[1:] == ["Zoom", "Pan", "Autoscale"]
    defined = page.locator("#terms dt").all_inner_texts()
    headings = page.locator("#scores thead span").all_inner_texts()[2:]
    assert {"Player", "Query", "Budget", "P", *headings} <= set(defined)
    assert "Training time" not in headings
    assert "of your own" not in page.inner_text("#terms")
    text = page.inner_text("#report") + report.table(results)
    assert not re.findall(r"\b(?:contest|cell|face|room|work|enumerable|\d+p)s?\b", text)
    page.select_option("#budget", "16")
    assert picked(page) == {"Best (2 tied)": ["Exact", "GEFA"], "Next best": ["Monte Carlo"]}
    assert names(page) == ["Exact", "GEFA", "Monte Carlo", "wild", "Random"]
    assert ranks(page) == ["1 tied", "1 tied", "3", "4", ""]
    assert not re.search(r"\bP\b", page.inner_text("#quadrant"))
    column = page.locator(f"#scores tbody td:nth-child({headings.index('P') + 3})")
    exact, _, sampled, worst, _ = (text.split()[0] for text in column.all_inner_texts())
    assert (exact, worst) == ("1", "0")
    assert 0 < float(sampled) < 0.9


def test_a_baseline_is_no_pick_and_a_tie_is_called_one(usual):
    page = go(usual, "dataset=wide&budget=16&metric=time")
    assert picked(page) == {"Best": ["Learned"], "Next best": ["Gradient"]}
    assert (names(page)[-2:], ranks(page)[-2:]) == (["Random", "Deep"], ["", ""])
    page.select_option("#metric", label="Queries")
    assert set(picked(page)["Best (2 tied)"]) == {"Learned", "Gradient"}
    page.select_option("#metric", label="Inclusion AUC")
    assert set(picked(page)["Best (3 tied)"]) == {"Slow", "Good", "Close"}
    assert ranks(page)[:4] == ["1 tied"] * 3 + ["4"]
    assert page.locator("#scores .chosen.top").count() == 3
    assert page.inner_text("#winners .chosen") == "3 tied"


def test_failed_rows_and_sorting(usual):
    page = go(usual, "dataset=wide&budget=4")
    stopped = ["Deep", "Broken"]
    ranked = ["Good", "Close", "Slow", "Learned", "Gradient"]
    assert names(page) == [*ranked, "Greedy", "Random", *stopped]
    assert ranks(page) == [*"12345", *[""] * 4]
    assert "RuntimeError: out of memory" in page.locator("#scores tr").last.inner_text()
    assert "Failed, so not ranked: Broken." in page.inner_text("#remarks")
    assert page.inner_text("#winners .chosen").split() == ["Good", "intervals", "overlap"]
    by_time = ["Learned", "Gradient", "Good", "Close", "Slow"]
    heading = page.locator("#scores thead button").filter(has_text="Time").first
    heading.click()
    assert names(page) == [*by_time, "Random", "Greedy", *stopped]
    heading.click()
    assert names(page) == [*by_time[::-1], "Greedy", "Random", *stopped]
    page.locator("#scores thead .name button").click()
    assert names(page) == sorted(names(page))


def test_the_bars_are_those_of_the_python_plot(usual):
    page, results = go(usual, "dataset=wide&budget=4&explainers=Infinity"), made.usual()
    for sample, magnitude in itertools.product((None, 3), (False, True)):
        page.select_option("#input", "mean" if sample is None else str(sample))
        page.select_option("#values", index=int(magnitude))
        figure = report.bar(results, budget=4, sample=sample, magnitude=magnitude)
        drawn = {trace["name"]: trace["x"] for trace in traces(page, "bar")}
        assert drawn == {t.name: pytest.approx(t.x, rel=0.005) for t in figure.data}


def test_images_have_maps_and_tables_none(usual):
    page = go(usual, "dataset=wide&budget=4&hide=Slow")
    assert sections(page) == list(PLOTS)
    assert visible(page, "bar") == {
        "Ground truth",
        "Good",
        "Close",
        "Learned",
        "Gradient",
        "Greedy",
    }
    page.locator("#winners tr", has_text="pictures").locator("button").last.click()
    assert page.inner_text("#question") == "pictures: the best by L2 at 64 queries per player"
    shown = page.locator("#maps figcaption bdi").all_inner_texts()
    assert shown[1:] == ["Ground truth", "Good", "Close", "Learned", "Gradient", "Random"]
    page.select_option("#image", "2")
    pixels = page.locator("#maps canvas").first.evaluate(
        "canvas => [...canvas.getContext('2d').getImageData(0, 0, 4, 3).data]"
    )
    truth = made.usual()["pictures"].truth.values[2]
    assert pixels[3::4] == pytest.approx(0.9 * 255 * abs(truth) / abs(truth).max(), abs=3)
    strong = [i for i in range(12) if pixels[4 * i + 3] > 20]
    assert [pixels[4 * i] > pixels[4 * i + 2] for i in strong] == list(truth[strong] > 0)


def test_a_click_hides_a_double_click_isolates_and_the_axes_follow(usual):
    def top():
        return 10 ** page.locator("#errors .plot").evaluate("plot => plot.layout.yaxis.range[1]")

    page = go(usual, "dataset=wide&budget=4")
    everybody = visible(page, "errors")
    assert top() > 4
    entry(page, "errors", "Random").click()
    assert visible(page, "errors") == visible(page, "samples") == everybody - {"Random"}
    assert 2 < top() < 4
    entry(page, "errors", "Good").dblclick()
    assert visible(page, "errors") == visible(page, "quadrant") == {"Good"}
    assert visible(page, "bar") == {"Ground truth", "Good"}
    assert top() < 0.5
    entry(page, "curves", "Good").dblclick()
    assert visible(page, "errors") == everybody


def test_the_view_survives_other_choices_and_a_reload(usual):
    page = go(usual, "dataset=pictures&hide=Slow&sort=time&axes=linear&input=2&values=magnitude")
    entry(page, "bar", "Close").click()
    chosen = {"metric": "kendall", "budget": "16", "image": "1"}
    for key, value in chosen.items():
        page.select_option(f"#{key}", value)
    page.locator("#scores thead .name button").click()
    before = page.inner_text("#report")
    page.reload()
    page.wait_for_selector("#report")
    assert page.inner_text("#report") == before
    chosen |= {"dataset": "pictures", "axes": "linear", "input": "2", "values": "magnitude"}
    assert {key: page.input_value(f"#{key}") for key in chosen} == chosen
    assert visible(page, "quadrant") == {"Good", "Learned", "Gradient"}
    entry(page, "maps", "Show all").click()
    assert {"Slow", "Close"} < visible(page, "quadrant")


def test_a_bad_or_stale_address_gives_the_first_view(usual):
    first = go(usual, "").inner_text("#report")
    stale = (
        "dataset=gone&budget=5&metric=train_time&input=99&sort=__proto__&hide=<b>&axes=%E0%A4%A&="
    )
    assert go(usual, stale).inner_text("#report") == first


def test_every_picture_has_its_legend_dataset_and_budget(usual):
    page = go(usual, "dataset=pictures&budget=16&hide=Slow")
    with page.expect_download() as download:
        page.locator("#bar .modebar-btn").first.click()
    assert download.value.path().read_bytes().startswith(b"\x89PNG")
    # The same picture as SVG, whose text can be read.
    page.evaluate(
        """() => { Plotly.downloadImage = (plot, options) => {
            window.picture = Plotly.toImage(plot, {...options, format: "svg", imageDataOnly: true});
        }}"""
    )
    for plot in PLOTS:
        page.locator(f"#{plot} .modebar-btn").first.click()
        svg = page.evaluate("picture")
        legend = re.findall(r'class="legendtext"[^>]*>([^<]*)', svg)
        assert sorted(legend) == sorted(visible(page, plot)), plot
        assert "Good" in legend
        assert "pictures" in svg
        assert re.search(r"16(, 64)? queries per player", svg)


@pytest.mark.parametrize("width", [360, 390, 1280])
def test_every_width_shows_the_metric_and_legible_plots(opened, width):
    metric = "l2" if width == 360 else "kendall"
    page = go(opened(made.usual, width), f"dataset=small&budget=16&metric={metric}")
    for plot in ("errors", "quadrant", "samples", "features"):
        assert_legible(page, plot)
    page.select_option("#axes", "linear")
    assert_legible(page, "quadrant")
    legend = page.locator("#quadrant .legend bdi").all_inner_texts()
    assert legend == [trace["name"] for trace in traces(page, "quadrant")]
    assert page.locator("#quadrant .annotation-text").all_text_contents() == ["quick and accurate"]
    name, column = boxes(page, "#scores thead :is(.name, .chosen)")
    assert name["right"] - 1 <= column["left"] < column["right"] <= width
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_names_stay_text(opened):
    page = opened(made.awkward)
    assert page.evaluate("window.ran") is None
    assert names(page) == made.AWKWARD
    assert page.locator("#dataset option").all_text_contents() == made.AWKWARD[:1]
    assert " ".join(made.AWKWARD) in page.inner_text("#facts")
    assert page.locator("#report :is(script, b), #report img:not(figure img)").count() == 0
    short = {name for name in made.AWKWARD if len(name) <= 26}
    page.select_option("#explainers", label="All")
    for labels in ("#bar .ytick text", "#quadrant .legend bdi"):
        assert short <= set(page.locator(labels).all_text_contents())
    for plot in ("quadrant", "bar"):
        for name in short & set(made.AWKWARD[:5]):
            position = str(made.AWKWARD.index(name))
            curve = max(i for i, t in enumerate(traces(page, plot)) if t["legendgroup"] == position)
            page.locator(f"#{plot} .plot").evaluate(
                "(plot, curveNumber) => Plotly.Fx.hover(plot, [{curveNumber, pointNumber: 0}])",
                curve,
            )
            first_line = page.locator(f"#{plot} .hovertext tspan.line").first
            expect(first_line).to_have_text(name, timeout=PATIENCE)
    page.locator("#errors .legend button").last.dblclick()
    assert len(visible(go(page, page.url.partition("#")[2]), "errors")) == 1


def test_without_scripts_the_table_is_there(browser, tmp_path):
    report.write_html(results := made.awkward(), tmp_path / "report.html")
    with browser.new_context(offline=True, java_script_enabled=False) as context:
        (page := context.new_page()).goto((tmp_path / "report.html").as_uri(), timeout=PATIENCE)
        assert page.is_visible("#plain")
        assert page.text_content("#plain") == report.table(results)


def mixed():
    texts = made.fill(made.dataset("reviews", list("abcd"), inputs=2))
    texts.kind, texts.player_names = "text", [["a", "dull", "dull", "film"], ["fine", "10"]]
    return made.results(made.large(n_datasets=1)[0], texts, made.all_failed()[0])


def test_a_large_run_makes_a_small_page_that_fits_a_phone(opened):
    page = go(opened(mixed, width=360), "")
    assert page.locator("#input option").count() == 101
    for plot in ("errors", "quadrant"):
        assert_legible(page, plot)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_each_text_has_its_own_players_and_a_failed_dataset_its_reasons(opened):
    page = go(opened(mixed, width=360), "dataset=reviews")
    assert page.locator("#input option").all_text_contents() == ["0: no", "1: yes"]
    for sample, words in enumerate(mixed()["reviews"].player_names):
        page.select_option("#input", str(sample))
        assert sorted(page.locator("#bar .ytick text").all_text_contents()) == sorted(words)
    page.select_option("#dataset", label="hopeless")
    assert "No explainer can be ranked" in page.inner_text("#picks")
    assert "ValueError: NaN" in page.inner_text("#scores")
    assert sections(page) == ["features"]
