"""Starts the system's Chromium, for the suites that install Playwright."""

import contextlib
import os
import shutil
import subprocess

from playwright.sync_api import sync_playwright

from support import PATIENCE, ROOT

# Without these it calls its maker's hosts as it starts.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def find_chromium():
    name = os.environ.get("CHROMIUM") or "chromium"
    if name == "chromium":
        subprocess.run([ROOT / "tools/install-system-packages", "chromium", "fonts-dejavu-core"], check=True)
    path = shutil.which(name)
    assert path, f"{name} was not found: install Chromium, or name it in CHROMIUM"
    return path


@contextlib.contextmanager
def chromium(*flags):
    """A headless browser, as Playwright's Browser."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=[*QUIET, *flags], timeout=PATIENCE * 1000
        )
        with contextlib.closing(browser):
            yield browser
