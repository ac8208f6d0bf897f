"""Query and operate an HTML page in a browser."""

import itertools

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from support.browsers import set_viewport

DESKTOP_SIZE = (1280, 800)
TIMEOUT_SECONDS = 30
_page_load_counter = itertools.count()

# Returns whether an element is inside the viewport, with nothing covering its center.
_IS_VISIBLE_SCRIPT = """
const node = document.querySelector(arguments[0]);
const box = node.getBoundingClientRect();
return box.top >= 0 && box.left >= 0 && box.bottom <= innerHeight && box.right <= innerWidth
  && node.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
"""


class PageDriver:
    """Queries and user actions on the page that is open in a browser."""

    def __init__(self, browser, site_directory):
        self.browser = browser
        self.site_directory = site_directory

    def open_file(self, file_name, viewport_size=DESKTOP_SIZE):
        self.open_url((self.site_directory / file_name).as_uri(), viewport_size)

    def open_url(self, url, viewport_size=DESKTOP_SIZE):
        set_viewport(self.browser, *viewport_size)
        # A URL that is already open would restore its history state.
        self.browser.get(f"{url}?{next(_page_load_counter)}")

    def run_script(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def find_element(self, selector):
        return self.browser.find_element("css selector", selector)

    def query_all(self, selector, expression="node.textContent"):
        """Evaluate a JavaScript `expression` for each `node` that matches `selector`."""
        script = f"return [...document.querySelectorAll(arguments[0])].map((node) => {expression})"
        return self.run_script(script, selector)

    def get_clip_names(self):
        return self.query_all(".name", "node.firstChild.data")

    def get_playback_seconds(self, player_index=0):
        return self.query_all("audio", "node.currentTime")[player_index]

    def is_playing(self, player_index=0):
        return self.query_all("audio", "!node.paused")[player_index]

    def list_visible_segments(self):
        return self.query_all(".segments button:not([hidden]) > span")

    def is_visible(self, selector):
        return self.run_script(_IS_VISIBLE_SCRIPT, selector)

    def is_focused(self, selector):
        return self.run_script("return document.activeElement.matches(arguments[0])", selector)

    def press_keys(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def click_at(self, selector, x, y):
        """Click at an offset in pixels from the top left corner of an element."""
        box = self.query_all(selector, "node.getBoundingClientRect().toJSON()")[0]
        actions = ActionChains(self.browser, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(box["x"] + x, box["y"] + y).click()
        actions.perform()

    def tab_to(self, selector, max_presses, is_backward=False):
        for _ in range(max_presses):
            if is_backward:
                actions = ActionChains(self.browser).key_down(Keys.SHIFT).send_keys(Keys.TAB)
                actions.key_up(Keys.SHIFT).perform()
            else:
                self.press_keys(Keys.TAB)
            if self.is_focused(selector):
                return
        pytest.fail(f"{selector} is not focused after {max_presses} presses of Tab")

    def type_filter(self, query):
        """Set the filter to `query`. Only its last character is typed, since each one renders."""
        script = "arguments[0].value = arguments[1]; arguments[0].focus()"
        self.run_script(script, self.find_element("#filter"), query[:-1])
        self.press_keys(query[-1])

    def wait_until(self, condition):
        WebDriverWait(self.browser, TIMEOUT_SECONDS, 0.05).until(lambda _: condition())

    def wait_for_audio(self):
        self.wait_until(lambda: all(self.query_all("audio", "node.readyState")))

    def wait_for_layout(self):
        """Wait two frames, for the page's ResizeObserver and animation frame callbacks."""
        self.browser.execute_async_script(
            "requestAnimationFrame(() => requestAnimationFrame(arguments[0]))"
        )
