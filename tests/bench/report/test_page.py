"""The page in Chromium, offline. GEFA_CHROMIUM names the browser if it is not on the PATH."""

import itertools
import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from shapley_bench import Benchmark, report
from tests.bench.report import made

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking \
--disable-component-update --disable-sync"
PLOTS = ("errors", "quadrant", "bar", "curves", "samples", "features")
PATIENCE = 120_000


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("GEFA_CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        pytest.skip("no chromium on the PATH; install it or set GEFA_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET.split())


@pytest.fixture
def opened(browser, tmp_path):
    @contextmanager
    def open_page(results, width=1280, scripts=True):
        report.write_html(results, path := tmp_path / "report.html")
        size = {"width": width, "height": 900}
        context = browser.new_context(offline=True, viewport=size, java_script_enabled=scripts)
        context.set_default_timeout(PATIENCE)
        page, complaints, requests = context.new_page(), [], []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_selector("#report" if scripts else "#plain")
        yield page
        context.close()
        assert complaints == []
        assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]

    return open_page


def names(page):
    return page.locator("#scores tbody .name bdi").all_text_contents()


def traces(page, plot):
    return page.locator(f"#{plot} .plot").evaluate("plot => plot.data")


def assert_drawn(page):
    for plot in PLOTS:
        assert page.locator(f"#{plot} .plot").is_visible(), plot
        assert page.locator(f"#{plot} .trace .point").count() > 0, plot


def assert_labels_apart(page, plot):
    boxes = page.locator(f"#{plot} .textpoint text").evaluate_all(
        "texts => texts.filter(t => t.textContent).map(t => t.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) == 16
    for a, b in itertools.combinations(boxes, 2):
        wide = min(a["right"], b["right"]) - max(a["left"], b["left"])
        tall = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
        assert min(wide, tall) <= 2, plot


def test_a_real_run_is_drawn(opened):
    explainers = ["Exact", "GEFA", "KernelSHAP", "Random"]
    results = Benchmark(explainers, dataset="monks", num_samples=3, seeds=2).run()
    with opened(results) as page:
        assert_drawn(page)
        assert names(page) == [cell.explainer for cell in results.ranking(0, 4)] + ["Exact"]
        assert page.locator(".pick h3").first.text_content() == names(page)[0]
        assert results[0].game in page.inner_text("#facts")
        assert page.inner_text("#maps .reason") == "This dataset has no images."
        buttons = page.locator("#bar .modebar-btn").evaluate_all("b => b.map(e => e.dataset.title)")
        assert buttons[1:] == ["Zoom", "Pan", "Reset axes"]
        page.select_option("#budget", label="16 queries per player")
        assert page.locator(".pick small").first.text_content() == "Enumerate"
        assert page.locator("#scores .mark.enumerable").count() == 3


def test_selectors_and_sorting(opened):
    results = made.usual()
    with opened(results) as page:
        page.select_option("#budget", label="4 queries per player")
        ranked = ["Good", "Close", "Slow", "Learned", "Gradient"]
        assert names(page) == [*ranked, "Greedy", "Deep", "Broken"]
        assert page.locator("#scores tbody td:first-child").all_inner_texts() == [
            *"12345",
            *[""] * 3,
        ]
        assert "RuntimeError: out of memory" in page.locator("#scores tr").last.inner_text()
        by_time = ["Learned", "Gradient", "Good", "Greedy", "Close", "Slow"]
        heading = page.locator("#scores thead button").filter(has_text="Time").first
        heading.click()
        assert names(page) == [*by_time, "Deep", "Broken"]
        heading.click()
        assert names(page)[:2] + names(page)[-2:] == ["Slow", "Close", "Deep", "Broken"]
        page.click("#sort-name")
        assert names(page) == sorted(names(page))

        page.select_option("#metric", label="Time")
        assert page.locator(".pick h3").first.inner_text() == "Learned"
        assert page.text_content("#errors .ytitle") == "Time (lower is better)"
        page.select_option("#log", label="Linear")
        assert page.text_content("#quadrant .ytitle") == "P, from L2"

        page.select_option("#best", label="All")
        for sample, magnitude in itertools.product((None, 3), (False, True)):
            page.select_option("#sample", "mean" if sample is None else str(sample))
            page.select_option("#magnitude", str(int(magnitude)))
            figure = report.bar(results, budget=4, sample=sample, magnitude=magnitude)
            drawn = {trace["name"]: trace["x"] for trace in traces(page, "bar")}
            assert drawn == {t.name: pytest.approx(t.x, rel=0.005) for t in figure.data}

        page.locator("#bar .legend button", has_text="Slow").click()
        assert {t["name"] for t in traces(page, "samples") if not t["visible"]} == {"Slow"}

        page.locator("#winners tr", has_text="pictures").locator("button").last.click()
        assert page.inner_text("#question") == "pictures: the best by Time at 64 queries per player"
        assert_drawn(page)
        page.select_option("#picture", "2")
        pixels = page.locator("#maps canvas").first.evaluate(
            "canvas => [...canvas.getContext('2d').getImageData(0, 0, 4, 3).data]"
        )
        truth = results["pictures"].truth.values[2]
        assert pixels[3::4] == pytest.approx(0.9 * 255 * abs(truth) / abs(truth).max(), abs=3)
        strong = [i for i in range(12) if pixels[4 * i + 3] > 20]
        assert [pixels[4 * i] > pixels[4 * i + 2] for i in strong] == list(truth[strong] > 0)


def test_names_stay_text(opened):
    with opened(made.awkward()) as page:
        assert page.evaluate("window.ran") is None
        assert names(page) == made.AWKWARD
        assert page.locator("#dataset option").all_text_contents() == made.AWKWARD[:1]
        assert " ".join(made.AWKWARD) in page.inner_text("#facts")
        assert page.locator("#report :is(script, b), #report img:not(figure img)").count() == 0
        short = {name for name in made.AWKWARD if len(name) <= 26}
        for labels in ("#bar .ytick text", "#quadrant .textpoint", "#errors .textpoint"):
            assert short <= set(page.locator(labels).all_text_contents())
        for plot in ("quadrant", "bar"):
            for name in short & set(made.AWKWARD[:5]):
                position = str(made.AWKWARD.index(name))
                curve = max(
                    i for i, t in enumerate(traces(page, plot)) if t["legendgroup"] == position
                )
                page.locator(f"#{plot} .plot").evaluate(
                    "(plot, curveNumber) => Plotly.Fx.hover(plot, [{curveNumber, pointNumber: 0}])",
                    curve,
                )
                first_line = page.locator(f"#{plot} .hovertext tspan.line").first
                expect(first_line).to_have_text(name, timeout=PATIENCE)


def test_without_scripts_the_table_is_there(opened):
    results = made.awkward()
    with opened(results, scripts=False) as page:
        assert page.text_content("#plain") == report.table(results)


def test_a_large_run_makes_a_small_page_that_fits_a_narrow_window(opened, tmp_path):
    with opened(made.large(n_datasets=2)) as page:
        assert (tmp_path / "report.html").stat().st_size < 7e6
        assert page.locator("#sample option").count() == 101
        for plot in ("errors", "quadrant", "samples", "features"):
            assert_labels_apart(page, plot)
        page.set_viewport_size({"width": 390, "height": 800})
        expect(page.locator("#features .textpoint")).to_have_count(0, timeout=PATIENCE)
        assert_drawn(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_each_text_has_its_own_players_and_a_failed_dataset_its_reasons(opened):
    texts = made.fill(made.dataset("reviews", list("abcd"), inputs=2))
    texts.kind, texts.player_names = "text", [["a", "dull", "dull", "film"], ["fine", "10"]]
    with opened(made.results(texts, made.all_failed()[0])) as page:
        assert page.locator("#sample option").all_text_contents() == ["0: no", "1: yes"]
        for sample, words in enumerate(texts.player_names):
            page.select_option("#sample", str(sample))
            assert sorted(page.locator("#bar .ytick text").all_text_contents()) == sorted(words)
        page.select_option("#dataset", label="hopeless")
        assert "No explainer can be ranked" in page.inner_text("#picks")
        assert "ValueError: NaN" in page.inner_text("#scores")
        assert all(page.inner_text(f"#{plot} .reason").startswith("No ") for plot in PLOTS[:-1])
