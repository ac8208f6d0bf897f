"""Start headless Chromium and Firefox with no network access but to the loopback interface."""

import os
import shutil

from selenium import webdriver

BROWSER_EXECUTABLES = {  # engine: (possible names of the browser, name of its WebDriver)
    "chromium": (["chromium", "chromium-browser", "google-chrome"], "chromedriver"),
    "firefox": (["firefox-esr", "firefox"], "geckodriver"),
}
_CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--mute-audio",
    "--no-first-run",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # Each of these starts renderer processes that the tests do not need.
    "--disable-features=BackForwardCache,SpareRendererForSitePerProcess,WebUIOmniboxPopup,"
    "WebUIOmniboxAimPopup,InitialWebUI",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def find_executables(engine):
    """Return the paths of the browser and of its driver. Each is None if it is not installed."""
    browser_names, driver_name = BROWSER_EXECUTABLES[engine]
    browser_path = next(filter(None, map(shutil.which, browser_names)), None)
    return browser_path, shutil.which(driver_name)


def start_browser(engine):
    """Return a WebDriver for `engine`, or raise FileNotFoundError if it is not installed."""
    browser_path, driver_path = find_executables(engine)
    if not (browser_path and driver_path):  # Selenium would try to download them
        raise FileNotFoundError(f"{engine} or {BROWSER_EXECUTABLES[engine][1]} is not installed")
    options = _build_chromium_options() if engine == "chromium" else _build_firefox_options()
    options.binary_location = browser_path
    options.enable_bidi = True
    if engine == "chromium":
        return webdriver.Chrome(options, webdriver.ChromeService(driver_path))
    return webdriver.Firefox(options, webdriver.FirefoxService(driver_path))


def set_viewport(browser, width, height):
    """Set the viewport size in pixels. Unlike a window, it can be as narrow as a phone."""
    size = {"width": width, "height": height}
    browser.browsing_context.set_viewport(context=browser.current_window_handle, viewport=size)


def _build_chromium_options():
    options = webdriver.ChromeOptions()
    for flag in _CHROMIUM_FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return options


def _build_firefox_options():
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    options.set_preference("media.volume_scale", "0.0")
    return options
