import json
import re
import shutil

import numpy as np
import pytest
from synthetic_runs import HOSTILE, make, sampler, save, save_grid, with_history

from bench.errors import BadInput
from bench.evaluation.catalogue import COSTS, SCORES
from bench.reporting.glossary import BUDGETS
from bench.reporting.runs import find_runs
from bench.reporting.site import build_site
from bench.spec import budgets

NAME = HOSTILE.removesuffix("中") + r"$\no$<script>console.error(1)</script>"
TAB, ENTER, SHIFT = "\ue004", "\ue007", "\ue008"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    records = [with_history(make(NAME, score=-1000, world={"size": 28})), make("x", status="failed")]
    records += [make("iwelbo-gr-5", score=-238), make("degm-elbo", score=-200, departures=["Uses a valid bound."])]
    records += [make(score=-90 - threshold, settings={"degm.threshold": threshold}) for threshold in (5, 50)]
    changed = {"epochs": 20, "batch_size": 8, "width": 0.25, "train_limit": 10_000, "kds_images": 100}
    reduced = {"sequence": "mfirc", "budget": "quick", "settings": changed, "substituted": {"cifar10": "subset.npz"}}
    reduced |= {"metrics": ["mse", "rate"], "execution": {"neighbours": 1}}
    records += [make("lineage", 0, 2, own_networks=True, **reduced), make("lgm", 0, 3, **reduced)]
    records += [make("joint", 0, 1, ceiling=True, **reduced), sampler(sequence="split-fashion", budget="small")]
    save(folder / "runs", *records)
    save_grid(folder / "runs" / "run-0" / "samples.png", np.zeros((2, 12)))
    save_grid(folder / "runs" / "run-0" / "traversal.png", np.zeros((2, 12)))
    return build_site(find_runs(folder / "runs"), folder / "site").parent


@pytest.fixture(scope="module")
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in ("headless=new", "no-sandbox", "disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.get("about:blank")
        opened.get_log("performance")
        yield opened


@pytest.fixture(params=[1280, 390])
def width(request, browser):
    screen = {"width": request.param, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    return request.param


@pytest.fixture
def visit(site, browser, width):
    def opened(name):
        [page] = site.glob(f"{name}*.html")
        browser.get(page.as_uri())
        browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
        return browser

    return opened


def one(within, selector):
    return within.find_element("css selector", selector)


def texts(within, selector):
    return [element.text for element in within.find_elements("css selector", selector)]


def is_in_sight(browser, element):
    """Nothing covers its left end, and that is on the screen."""
    script = "const box = arguments[0].getBoundingClientRect();"
    script += "return arguments[0].contains(document.elementFromPoint(box.left + 2, box.top + box.height / 2))"
    return browser.execute_script(script, element)


def test_every_link_resolves_and_every_figure_comes_as_png_and_pdf(site):
    html = "".join(page.read_text(encoding="utf-8") for page in site.glob("*.html"))
    links = set(re.findall(r'(?:href|src)="(?!#|data:)([^"#]+)', html))
    assert links == {path.relative_to(site).as_posix() for path in site.rglob("*.*") if path.name != ".bench-report"}
    drawn, pictures = ({path.stem for path in site.glob(f"figures/*.{kind}")} for kind in ("pdf", "png"))
    assert [name.split("-")[0] for name in pictures - drawn] == ["traversal"] and len(drawn) == 14
    for page in site.glob("*.html"):
        for name, anchor in re.findall(r'href="([^"#]*)#([^"]+)"', page.read_text(encoding="utf-8")):
            assert (site / (name or page.name)).read_text(encoding="utf-8").count(f' id="{anchor}"') == 1
    assert "bench run --sequence s-f --methods iwelbo-gr-5 --seeds 0" in html
    assert "bound held at 16 of 20 points" in html


def test_pages_open_offline_with_no_errors_and_fit_the_screen(site, browser, width):
    for page in site.glob("*.html"):
        browser.get(page.as_uri())
        assert max(heading.rect["height"] for heading in browser.find_elements("css selector", "h1, h2")) < 80
        sections = [f"#{h.get_attribute('id')}" for h in browser.find_elements("css selector", "h2")]
        assert [a.get_property("hash") for a in browser.find_elements("css selector", ".contents a")] == sections
        browser.execute_script("for (const run of document.querySelectorAll('details')) run.open = true")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert browser.execute_script("return [...document.images].every(image => image.naturalWidth)")
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
    assert len(urls) > 3 and all(url.startswith((site.as_uri(), "data:")) for url in urls)


def test_the_first_click_puts_the_best_first_and_gaps_stay_last(visit):
    table = one(visit("s-f"), "table.sortable")
    best_first = ["degm (threshold=5)", "degm (threshold=50)", "degm-elbo", "iwelbo-gr-5", NAME]
    for expected in (best_first, best_first[::-1]):
        table.find_elements("css selector", "th button")[2].click()
        assert texts(table, "td:first-child") == [*expected, "x"]


@pytest.mark.parametrize(
    ("page", "ranked", "apart"),
    [("mfirc", ["lineage (own networks)", "lgm"], "joint (ceiling)"), ("split", ["flow"], "real images")],
)
def test_ceilings_and_real_images_are_never_sorted_in(visit, page, ranked, apart):
    table = one(visit(page), "table.sortable")
    for expected in (ranked, ranked[::-1]):
        table.find_elements("css selector", "th button")[2].click()
        assert texts(table, "td:first-child") == [*expected, apart]


def test_the_keyboard_focus_never_hides_under_a_pinned_column(visit):
    browser = visit("s-f")
    buttons = one(browser, "table").find_elements("css selector", "th button")
    for button, previous in zip(buttons[:0:-1], buttons[-2::-1], strict=True):
        button.send_keys(SHIFT + TAB)
        assert browser.switch_to.active_element == previous and is_in_sight(browser, previous)


def test_both_labels_of_a_published_row_stay_in_sight(visit):
    browser = visit("published")
    name, line = browser.find_elements("css selector", "#degm-1 ~ * table.paper td")[:2]
    browser.execute_script("arguments[0].scrollIntoView(); arguments[0].closest('.scroll').scrollLeft = 999", name)
    assert line.text == "published" and is_in_sight(browser, name) and is_in_sight(browser, line)


def test_the_published_page_opens_on_what_was_run_and_a_difference_leads_to_its_run(visit):
    browser = visit("published")
    assert texts(browser, "h2")[:3] == ["The papers' claims", "DEGM Table 1", "Tables with no run yet"]
    assert not one(browser, "#d-ts-1 table").is_displayed()
    one(browser, "td.differs a").send_keys(ENTER)
    reason = one(browser, ":target").text
    assert "38.5 above the published -238.54" in reason and "not a lower bound" in reason and "a valid bound" in reason
    one(browser, ":target a").click()
    assert one(browser, ":target pre").text == "bench run --sequence s-f --methods degm-elbo --seeds 0"


def test_a_command_is_copied_by_keyboard(visit):
    browser = visit("mfirc")
    browser.execute_script("navigator.clipboard.writeText = async (text) => { window.copied = text }")
    one(browser, "#runs + details summary").send_keys(ENTER + TAB + ENTER)
    assert browser.execute_script("return window.copied") == "bench run --sequence mfirc --methods joint --seeds 0"
    assert browser.switch_to.active_element.text == "Copied"


def test_pages_explain_their_names_and_what_they_leave_out(visit):
    browser = visit("index")
    terms = dict(zip(texts(browser, ".terms dt"), texts(browser, ".terms dd"), strict=True))
    assert "Fashion-MNIST" in terms["s-f"] and "log-likelihood" in terms["ll (nats) ↑"]
    assert "own method" in terms["lineage"] and {"rate (nats)", "paper", "small", "quick"} <= terms.keys()
    browser = visit("mfirc")
    assert one(browser, "h1").text == "mfirc, quick budget (reduced), 5 changed settings, substituted data"
    assert "width=0.25" in one(browser, ".conditions").get_property("textContent")
    remarks = " ".join(texts(browser, ".remark"))
    assert "Time is left out: these runs shared their device" in remarks and "reconstructions.png only if" in remarks


def test_every_budget_and_cost_has_a_meaning():
    assert {*BUDGETS} == {*budgets.BUDGETS} and all(score.meaning for score in [*SCORES, *COSTS])


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_the_theme_follows_the_system_and_stays_legible(visit, theme):
    def luminance(selector, part):
        levels = np.array(re.findall(r"\d+", one(browser, selector).value_of_css_property(part))[:3], float)
        return (levels / 255) ** 2.2 @ [0.2126, 0.7152, 0.0722] + 0.05

    browser = visit("published")
    browser.execute_cdp_cmd(
        "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": theme}]}
    )
    paper = luminance("td", "background-color")
    assert (paper < 0.2) == (theme == "dark")
    for selector in ("td", "a", ".notes", ".differs a", ".not-run"):
        assert not 1 / 4.5 < luminance(selector, "color") / paper < 4.5


def test_a_report_replaces_only_its_own_files(tmp_path):
    out = tmp_path / "site"
    build_site([(tmp_path, make(budget="quick"))], out)
    (out / "notes.html").write_text("mine")
    build_site([(tmp_path, make(budget="smoke"))], out)
    assert not list(out.glob("*quick*")) and list(out.glob("*smoke*")) and (out / "notes.html").exists()
    with pytest.raises(BadInput, match="not an earlier report"):
        build_site([(tmp_path, make())], tmp_path)
