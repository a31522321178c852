"""Headless Chromium, with background networking disabled."""

import os
import shutil
from contextlib import contextmanager

import pytest

OFFLINE_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def launch_chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        if os.environ.get("CI"):
            pytest.fail("Chromium is not on PATH")
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=executable, args=OFFLINE_FLAGS, chromium_sandbox=not is_root
        )
        yield browser
        browser.close()
