"""The built manual in a browser, from file://. `make docs` itself checks its links."""

import re
import subprocess
import sys

import pytest
from support.browser import chromium, text_once
from support.pages import ROOT

FIRST_RESULTS = {
    "Conv2d": "api/danlu.nn.html#danlu.nn.Conv2d",
    "torch.nn.Conv2d": "api/danlu.nn.html#danlu.nn.Conv2d",
    "F.conv2d": "api/danlu.html#danlu.conv2d",
    "Tensor.view": "api/danlu.Tensor.html#danlu.Tensor.view",
    "runs that resume": "training.html#runs-that-resume",
    "梯度": "first-hour.zh-CN.html#%E6%A2%AF%E5%BA%A6",
}


def test_search_finds_names_topics_and_chinese_and_asks_no_host(tmp_path):
    pytest.importorskip("mkdocs")
    with chromium() as driver:
        subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
        site = tmp_path.as_uri()
        driver.get(f"{site}/api/danlu.optim.html")
        query = driver.find_element("id", "query")
        for words, first in FIRST_RESULTS.items():
            query.clear()
            query.send_keys(words)
            text_once(driver, "results", lambda text: "found" in text)
            assert driver.find_element("css selector", "#results a").get_attribute("href") == f"{site}/{first}"
        query.send_keys("\n")
        assert driver.find_element("css selector", "h2:target").text == "梯度"
    for file in [*tmp_path.rglob("*.html"), *tmp_path.glob("*.css"), *tmp_path.glob("*.js")]:
        assert not re.search(
            r"""(\bsrc=|<link[^>]*href=|url\(|@import )["']?(https?:)?//""", file.read_text("utf-8")
        ), file
