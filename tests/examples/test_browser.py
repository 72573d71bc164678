"""The page runs only after `npm install` in examples/browser."""

import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.browser import chromium, text_once

FOLDER = Path(__file__).parents[2] / "examples" / "browser"
# Strokes, from the middle of the pad.
DIGITS = {
    0: [(0, -90), (-40, -60), (-50, 0), (-40, 60), (0, 90), (40, 60), (50, 0), (40, -60), (0, -90)],
    1: [(60, -80), (58, 20)],
    2: [(-45, -55), (-10, -90), (30, -70), (25, -10), (-50, 85), (60, 85)],
    3: [(-45, -80), (10, -90), (35, -50), (-10, -5), (45, 30), (30, 80), (-45, 85)],
    6: [(20, -90), (-30, -30), (-45, 40), (-10, 90), (45, 60), (30, 15), (-40, 25)],
}


def test_the_model_learns_and_is_written(run, tmp_path):
    assert float(run("browser/train", "--steps=60", "--out", tmp_path / "digits.onnx").split()[-1]) > 0.8
    assert (tmp_path / "digits.onnx").stat().st_size


@pytest.mark.skipif(not (FOLDER / "node_modules").exists(), reason="onnxruntime-web is not installed")
def test_the_page_reads_drawn_digits(run, tmp_path):
    actions = pytest.importorskip("selenium.webdriver").ActionChains
    run("browser/train", "--out", tmp_path / "digits.onnx")
    shutil.copy(FOLDER / "index.html", tmp_path)
    (tmp_path / "node_modules").symlink_to(FOLDER / "node_modules")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with chromium() as driver, ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            driver.set_window_size(800, 800)
            driver.get(f"http://127.0.0.1:{server.server_port}/")
            assert text_once(driver, "answer", lambda text: "Loading" not in text) == "Ready."
            pad, answers = driver.find_element("id", "pad"), []
            for start, *points in DIGITS.values():
                driver.find_element("id", "clear").click()
                hand = actions(driver, duration=0).move_to_element_with_offset(pad, *start).click_and_hold()
                for point in points:
                    hand.move_to_element_with_offset(pad, *point)
                hand.release().perform()
                answers.append(int(text_once(driver, "answer", lambda text: "%" in text)[0]))
        finally:
            server.shutdown()
    assert answers == list(DIGITS)
