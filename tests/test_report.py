"""Reports in a real browser, with its network switched off."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import EXACT_SUMS, MODEL_LACKS, SMALL, may_warn
from selenium import webdriver
from selenium.webdriver.common.by import By

import oneshotfl
from oneshotfl.report.blocks import round_ticks

NAMES = ["<script>document.title='x'</script>", '"><img src=x>', "{{ 7*7 }} &amp; 猫", "=1+1"]
SITE = "</table><h1>site"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        if os.environ.get("ONESHOTFL_REQUIRE_BROWSER"):
            pytest.fail("chromium and chromedriver are not on the PATH")
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage")
    for flag in ("headless", "no-first-run", *(f"disable-{name}" for name in quiet)):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        opened.set_network_conditions(offline=True, latency=0, throughput=0)
        yield opened


def load(browser, path, width=1200):
    browser.set_window_size(width, 900)
    browser.get(Path(path).resolve().as_uri())
    assert browser.get_log("browser") == []
    assert not browser.find_elements(By.CSS_SELECTOR, "script, img, link, iframe, [src], [href]")
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def figure(browser, title):
    return browser.find_element(By.XPATH, f"//figure[starts-with(h3, '{title}')]")


def cells(element):
    return [
        [cell.text for cell in row.find_elements(By.CSS_SELECTOR, "th, td")]
        for row in element.find_elements(By.TAG_NAME, "tr")
    ]


@pytest.mark.slow
@may_warn(EXACT_SUMS, MODEL_LACKS)
@pytest.mark.parametrize("width", [1200, 500])
def test_an_evaluation_shows_its_figures_and_names_stay_text(browser, digits, width):
    files = [
        oneshotfl.train(
            (*digits.train(*held), NAMES), str(held), site=site, encoder=SMALL, exact=True
        )
        for site, held in ((SITE, (0, 1)), ("plain", (2,)))
    ]
    x, y = digits.test(0, 1, 2)  # a few true threes would pass for ones
    y[np.flatnonzero(y == 2)[:9]] = 3  # so that the site of 2 speaks up wrongly
    data = x, y, NAMES
    figures = oneshotfl.evaluate(
        oneshotfl.combine(files, "model"), data, report="r.html", csv="r.csv"
    )
    load(browser, "r.html", width)
    assert browser.title == "Evaluation of model"
    assert f"{figures.accuracy:.2%}" in browser.find_element(By.CLASS_NAME, "lead").text

    header, *rows = cells(figure(browser, "Confusion"))
    assert sorted(header[1:]) == sorted(NAMES[:3])
    assert [row[0] for row in rows] == list(figures.per_class)
    assert [[int(cell or 0) for cell in row[1:]] for row in rows] == figures.confusion
    header, *rows = cells(figure(browser, "Who holds"))
    held = {
        row[0]: {name for name, mark in zip(header, row, strict=True) if mark == "●"}
        for row in rows
    }
    assert held == {SITE: set(NAMES[:2]), "plain": {NAMES[2]}}

    tracks = figure(browser, "Recall").find_elements(By.CSS_SELECTOR, ".track div")
    drawn = [t.find_element(By.TAG_NAME, "b").rect["width"] / t.rect["width"] for t in tracks]
    assert drawn == pytest.approx([own.recall for own in figures.per_class.values()], abs=0.02)
    (fault,) = figure(browser, "Which site spoke up").find_elements(By.CLASS_NAME, "fault")
    assert fault.find_element(By.XPATH, "../th").text == "plain"
    curves = browser.find_elements(By.CSS_SELECTOR, ".c0 polyline")
    assert [curve.rect["width"] > 200 for curve in curves] == [True] * 5
    legend = [item.text for item in figure(browser, "ROC").find_elements(By.TAG_NAME, "li")]
    assert sorted(item.rpartition(" (")[0] for item in legend[:-1]) == sorted(NAMES[:3])

    with Path("r.csv").open(encoding="utf-8") as stream:
        assert "'=1+1" in [row["class"] for row in csv.DictReader(stream)]


@pytest.mark.slow
def test_a_simulation_shows_baselines_and_unfolds_later_seeds(browser, digits):
    data = [(*part(0, 1, 2), NAMES) for part in (digits.train, digits.test)]
    options = {"partition": "classes:1", "sites": 3, "method": "fedov", "epochs": 1}
    result = oneshotfl.simulate(*data, seeds=[0, 1], report="r.html", **options)
    load(browser, "r.html")
    shown = {row[0]: row[1] for row in cells(figure(browser, "Accuracy on all"))}
    assert shown["Combined"].startswith(f"{result.accuracy:.2%} ±")
    assert shown["Pooled training"].startswith(f"{result.pooled.mean:.2%}")
    later = browser.find_element(By.TAG_NAME, "details")
    assert later.text == "Seed 1"
    later.find_element(By.TAG_NAME, "summary").click()
    assert NAMES[0] in later.text


@pytest.mark.slow
def test_a_study_shows_its_table_and_embedding(browser, digits):
    Path("data").mkdir()
    for part, (x, y) in (("train", digits.train(0, 1, 2)), ("test", digits.test(0, 1, 2))):
        np.savez(f"data/own-{part}.npz", x=x, y=y, classes=NAMES)
    Path("study.toml").write_text(
        'title = "<i>Mine"\nkind = "known-classes"\ndata = ["own"]\nmethods = ["msp"]\n'
        "known = [2]\nepochs = 1\ntest_rows = 60"
    )
    (record,) = oneshotfl.study("study.toml", data_dir="data", report="r.html").records
    load(browser, "r.html")
    assert browser.find_element(By.TAG_NAME, "h1").text == "<i>Mine"
    assert cells(figure(browser, "AUROC"))[1] == ["msp", f"{100 * record['auroc']:.1f}"]
    legend = [item.text for item in figure(browser, "2 known").find_elements(By.TAG_NAME, "li")]
    assert sorted(legend) == sorted(["other classes", *NAMES[:2]])


@pytest.mark.parametrize(
    ("values", "ticks"),
    [([0, 98], [0, 20, 40, 60, 80, 100]), ([0.4, 0.98], [0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1])],
)
def test_axes_get_round_ticks(values, ticks):
    assert round_ticks(values) == ticks
