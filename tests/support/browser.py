"""Headless Chromium, where it and Selenium are installed."""

import contextlib
import os
import shutil

import pytest

_FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


@contextlib.contextmanager
def chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in [*_FLAGS.split(), *["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def text_once(driver, identifier, condition):
    """The text of an element, as soon as it meets the condition."""
    from selenium.webdriver.support.wait import WebDriverWait

    element = driver.find_element("id", identifier)
    WebDriverWait(driver, 60, 0.1).until(lambda _: condition(element.text))
    return element.text
