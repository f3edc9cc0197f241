"""Measure the page of a run of 10,000 cells: its size, and how soon it answers in headless Chromium."""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from harness.store import write_report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.runs import ADAPTERS, large_run

REPEATS = 5


def visit(browser: Browser, address: str) -> list[float]:
    """Seconds to show the table, to filter it, and to open a case, each up to the next painted frame."""
    page = browser.new_page()
    actions = [
        (lambda: page.goto(address), "#matrix tbody a"),
        (lambda: page.fill("[name=q]", "model_0777"), "#matrix tbody tr:only-child"),
        (lambda: page.click("#matrix tbody th a"), "#case .heat"),
    ]
    seconds = []
    for act, selector in actions:
        start = time.perf_counter()
        act()
        page.wait_for_selector(selector)
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        seconds.append(time.perf_counter() - start)
    page.close()
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        file = Path(folder, "index.html")
        for cases, adapters in ((1_000, ADAPTERS), (10_000, ADAPTERS[:1])):
            write_report(large_run(cases, adapters), folder)
            visits = [visit(browser, file.as_uri()) for _ in range(REPEATS)]
            load, search, case = map(statistics.median, zip(*visits, strict=True))
            print(
                f"{cases} cases x {len(adapters)} adapters: {file.stat().st_size / 1e6:.1f} MB, "
                f"table {load:.2f} s, search {search:.2f} s, case {case:.2f} s"
            )


if __name__ == "__main__":
    main()
