import csv
import io
import shutil
from xml.etree import ElementTree

import pytest

_QUIET = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Playwright's event loop would disturb later tests, so it ends with the module."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        started = driver.chromium.launch(executable_path=chromium, args=_QUIET)
        yield started
        started.close()


def _is_a_page(request):
    return request.is_navigation_request() and request.url.startswith("file:")


@pytest.fixture
def open_page(browser, tmp_path):
    """Shows HTML, or a file, offline. The test fails if a page logs an error or asks for anything but itself."""
    context = browser.new_context(offline=True, viewport={"width": 1100, "height": 900})
    faults = []

    def show(html):
        file = tmp_path / "page.html" if isinstance(html, str) else html
        if file is not html:
            file.write_text(html, encoding="utf-8")
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: _is_a_page(request) or faults.append(request.url))
        page.goto(file.as_uri())
        if 'id="plotly"' in file.read_text(encoding="utf-8"):
            page.wait_for_selector("[aria-busy=false]", state="attached")
            page.wait_for_selector("[aria-busy=true]", state="detached")
        return page

    yield show
    context.close()
    assert not faults


@pytest.fixture
def saved():
    """Presses a button that saves a file. It gives the file's name, and a CSV's rows or an SVG's text."""

    def press(button):
        with button.page.expect_download() as download:
            button.click()
        name, text = download.value.suggested_filename, download.value.path().read_bytes().decode("utf-8-sig")
        if name.endswith(".csv"):
            return name, list(csv.reader(io.StringIO(text)))
        return name, "\n".join(ElementTree.fromstring(text).itertext())

    return press
