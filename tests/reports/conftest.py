import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        pytest.skip("Chromium is not installed")
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=["--disable-background-networking"])


@pytest.fixture
def page(browser, address):
    """The module's report. Any script error, dialog or request for another file fails the test."""
    page = browser.new_page(offline=True)
    trouble, requests = [], set()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.dismiss()))
    page.on("request", lambda request: requests.add(request.url.split("#")[0]))
    page.goto(address)
    yield page
    page.close()
    assert not trouble
    assert requests == {address}
