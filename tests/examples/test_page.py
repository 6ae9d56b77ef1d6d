"""The saved-search page, in headless Chromium."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.examples.conftest import listing

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror="document.title=1"> &amp; <b>'
ARGUMENTS = [
    *("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1150,900"),
    # Nothing but the service can be reached.
    *(
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ),
]


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for argument in ARGUMENTS:
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def wait_for(browser, selector, expected):
    WebDriverWait(browser, 60, 0.05).until(
        lambda _: texts(browser, selector) == expected, f"{selector}: not {expected}"
    )


def wait_for_titles(browser, skyline, ranking):
    wait_for(browser, "#skyline td:first-child", skyline)
    wait_for(browser, "#ranking td:first-child", ranking)


def test_the_page_follows_changes_keeps_text_and_survives_a_restart(service, browser):
    service.start()
    service.post(listing("Loft", 100, 1), listing("Cellar", 120, 2))
    browser.get(service.url)
    wait_for_titles(browser, ["Loft"], ["Loft", "Cellar"])

    service.post(listing(MARKUP, 30, 3, tags=[MARKUP, "pool"]))
    wait_for_titles(browser, ["Loft", MARKUP], [MARKUP, "Loft", "Cellar"])
    assert texts(browser, "#ranking tr:first-child td") == [MARKUP, f"{MARKUP}, pool", "30", "3", "4", "100"]

    service.stop()
    wait_for(browser, "#status", ["reconnecting"])
    service.start()
    wait_for(browser, "#status", ["live"])
    wait_for_titles(browser, ["Loft", MARKUP], [MARKUP, "Loft", "Cellar"])
    service.post({"id": MARKUP, "gone": True})
    wait_for_titles(browser, ["Loft"], ["Loft", "Cellar"])
    assert texts(browser, "#left li") == [f"{MARKUP}: deleted"]
    assert (len(texts(browser, "circle")), texts(browser, "img, b"), browser.title) == (1, [], "Saved searches")


def test_the_form_saves_a_search(service, browser, tmp_path):
    service.start("--demo")
    browser.get(service.url)
    wait_for(browser, "#status", ["live"])
    for name, typed in {"search": "<i>Pool?#", "km": "4", "tags": "pool, wifi", "price": "1000"}.items():
        browser.find_element(By.NAME, name).send_keys(typed)
    browser.find_element(By.TAG_NAME, "button").click()
    wait_for(browser, "#name", ["<i>Pool?#"])
    WebDriverWait(browser, 60, 0.05).until(lambda _: len(texts(browser, "#ranking tr")) == 8)
    assert all("pool" in tags and "wifi" in tags for tags in texts(browser, "td:nth-child(2)"))
    assert all(float(km) <= 4 for km in texts(browser, "td:nth-child(4)"))
    assert "tags" in texts(browser, "#plan")[0]
    browser.save_screenshot(tmp_path / "page.png")
