import json
import re
import shutil

import pytest
from PIL import Image
from synthetic_runs import HOSTILE, make, save, with_history

from bench.errors import BadInput
from bench.reporting.runs import find_runs
from bench.reporting.site import build_site

NAME = HOSTILE.removesuffix("中") + r"$\no$<script>console.error(1)</script>"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    records = [with_history(make(NAME, score=-1000)), make("iwelbo-gr-5", score=-238), make("x", status="failed")]
    records += [make(score=-90 - threshold, settings={"degm.threshold": threshold}) for threshold in (5, 50)]
    save(folder / "runs", *records)
    Image.new("L", (64, 16)).save(folder / "runs" / "run-0" / "samples.png")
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


def test_every_link_resolves_and_every_figure_comes_as_png_and_pdf(site):
    html = "".join(page.read_text(encoding="utf-8") for page in site.glob("*.html"))
    links = set(re.findall(r'(?:href|src)="(?!#|data:)([^"]+)"', html))
    assert links == {path.relative_to(site).as_posix() for path in site.rglob("*.*") if path.name != ".bench-report"}
    # ll, cost, forgetting, expansion, graph, bounds, the sweep and the published table; the sample grid has no PDF.
    assert len(list(site.glob("figures/*.pdf"))) == 8 and len(list(site.glob("figures/*.png"))) == 9
    assert "bench run --sequence s-f --methods iwelbo-gr-5 --seeds 0" in html
    assert "bound held at 16 of 20 points" in html


@pytest.mark.parametrize("width", [1280, 390])
def test_pages_open_offline_with_no_errors_and_fit_the_screen(site, browser, width):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    for page in site.glob("*.html"):
        browser.get(page.as_uri())
        browser.execute_script("for (const run of document.querySelectorAll('details')) run.open = true")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert browser.execute_script("return [...document.images].every(image => image.naturalWidth)")
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]
    assert len(urls) > 3 and all(url.startswith((site.as_uri(), "data:")) for url in urls)


def test_a_leaderboard_sorts_by_value_with_gaps_last(site, browser):
    browser.get((site / "index.html").as_uri())
    table = browser.find_element("css selector", "table.sortable")
    ascending = [NAME, "iwelbo-gr-5", "degm (threshold=50)", "degm (threshold=5)"]
    for expected in (ascending, ascending[::-1]):
        table.find_elements("css selector", "th button")[2].click()
        assert [cell.text for cell in table.find_elements("css selector", "td:first-child")] == [*expected, "x"]


def test_a_report_replaces_only_its_own_files(tmp_path):
    out = tmp_path / "site"
    build_site([(tmp_path, make(budget="quick"))], out)
    (out / "notes.html").write_text("mine")
    build_site([(tmp_path, make(budget="smoke"))], out)
    assert not list(out.glob("*quick*")) and list(out.glob("*smoke*")) and (out / "notes.html").exists()
    with pytest.raises(BadInput, match="not an earlier report"):
        build_site([(tmp_path, make())], tmp_path)
