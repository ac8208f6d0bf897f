"""The HTML pages in headless Chromium and Firefox, used with the mouse and the keyboard."""

import re
import shutil
from dataclasses import replace

import pytest
from selenium.webdriver import ActionChains, Keys
from support.browsers import BROWSER_EXECUTABLES, find_executables, set_viewport, start_browser
from support.page_driver import DESKTOP_SIZE, PageDriver
from support.page_server import RangeHandler, serve_directory
from support.synthetic_reports import (
    MARKUP,
    REFERENCES,
    TONE_SECONDS,
    build_hit,
    build_overlapping_proxy_plot,
    build_predictions,
    build_tagged_window,
    write_experiment,
    write_tone,
)

from espnet_plugins import Segment
from espnet_plugins.cli.main import main
from espnet_plugins.inference.results import ScoredCaption
from espnet_plugins.report.html import recordings as recordings_module
from espnet_plugins.report.html.experiment import write_report
from espnet_plugins.report.html.recordings import Recording, write_recordings_page
from espnet_plugins.report.html.search_hits import write_search_hits_page
from espnet_plugins.scoring.score_files import load_scores
from espnet_plugins.text.audioset_classes import Tag

PHONE_SIZE = (320, 568)
LARGE_PHONE_SIZE = (390, 844)
REPORT_PAGE = "report #1.html"
SINGLE_FILE_PAGE = "single.html"
COMPARISON_PAGE = "comparison.html"
RECORDINGS_PAGE = "captions.html"
TIMELINE_PAGE = "timed.html"
SERVED_PAGE = "served.html"
HITS_PAGE = "hits.html"
SEGMENT_CAPTIONS = [MARKUP, "rain falls", "a dog is barking", "rain stops", "wind", "dogs bark"]
SHORT_SEGMENTS = [
    Segment(0, 0.4, "a click"),
    Segment(0.4, 0.43, "a pop"),
    Segment(0.43, 1, "a knock"),
    Segment(1, 3, "a hum"),
]
LONG_RECORDING_COUNT = 7  # more than a browser's six connections to one server
QUERY = f'\'; DROP TABLE clips; -- "dog" {MARKUP}'

# For the tests of layout and audio playback, which differ most between engines.
in_both_browsers = pytest.mark.parametrize("browser", BROWSER_EXECUTABLES, indirect=True)

# Returns the lowest WCAG 2 contrast ratio between any text and its background.
MIN_CONTRAST_SCRIPT = """
const getLuminance = (color) => color.match(/[\\d.]+/g).slice(0, 3).map((value) => value / 255)
  .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4))
  .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0.05);
const getBackground = (node) => {
  const color = getComputedStyle(node).backgroundColor;
  return color === "rgba(0, 0, 0, 0)" ? getBackground(node.parentElement) : color;
};
return Math.min(...[...document.querySelectorAll("body :not(script, style, option)")]
  .filter((node) => [...node.childNodes].some((child) => child.data?.trim()))
  .map((node) => {
    const foreground = getComputedStyle(node)[node.tagName === "text" ? "fill" : "color"];
    const ratio = getLuminance(foreground) / getLuminance(getBackground(node));
    return Math.max(ratio, 1 / ratio);
  }));
"""
IS_CUT_OFF_EXPRESSION = "node.getBoundingClientRect().right > document.documentElement.clientWidth"
# Hovers over the center of `node`, and evaluates to [is on top, clip name, selected caption].
HOVER_EXPRESSION = """(() => {
  const box = node.getBoundingClientRect();
  const clientX = box.x + box.width / 2;
  const clientY = box.y + box.height / 2;
  const topElement = document.elementFromPoint(clientX, clientY);
  topElement.dispatchEvent(new PointerEvent("pointermove", { clientX, clientY, bubbles: true }));
  const labels = document.querySelectorAll("#selection b, #selection mark");
  return [topElement === node, ...[...labels].map((label) => label.textContent)];
})()"""


def write_timed_pages(directory, tone_path, long_tone_path):
    """Write `TIMELINE_PAGE` with embedded previews, and `SERVED_PAGE` with an assets directory."""
    segments = [
        Segment(30 * index, 30 * (index + 1), caption, confidence=index / 10)
        for index, caption in enumerate(SEGMENT_CAPTIONS)
    ]
    windows = [
        build_tagged_window(30, 60, {"Rain": 0.7}),
        build_tagged_window(60, 90, {"Animal": 0.9, "Dog": 0.8, "Thunder": 0.3, "Cat": 0.05}),
    ]
    captions = [ScoredCaption("rain falls; wind", 0, confidence=0.456)]
    long_recording = Recording(MARKUP, long_tone_path, captions, segments, span=(10, 190))
    short_recording = Recording("clicks.wav", tone_path, segments=SHORT_SEGMENTS)
    recordings = [
        replace(long_recording, windows=windows),
        Recording("short.wav", tone_path, [ScoredCaption("a beep", 0)], span=(0.2, 0.8)),
        short_recording,
    ]
    write_recordings_page(directory / TIMELINE_PAGE, recordings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recordings_module, "MAX_EMAIL_BYTES", 0)
        recordings = [*[long_recording] * LONG_RECORDING_COUNT, short_recording]
        write_recordings_page(directory / SERVED_PAGE, recordings)


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """All pages, moved to another directory after their source files were deleted."""
    source_directory = tmp_path_factory.mktemp("source")
    directory = source_directory / "site"
    tone_path = write_tone(source_directory / "tone.wav")
    first_run = source_directory / "first"
    second_run = source_directory / "second"
    content = write_experiment(first_run, 1, tone_path, has_history=True)
    write_experiment(second_run, 2, tone_path, has_history=True)
    write_report(directory / REPORT_PAGE, replace(content, proxy=build_overlapping_proxy_plot()))
    write_report(directory / SINGLE_FILE_PAGE, replace(content, history=()), single_file=True)

    options = ["--group", MARKUP, first_run, "--group", "other", second_run, "--resamples", 100]
    assert main(["compare", *map(str, options), "--html", str(directory / COMPARISON_PAGE)]) == 0

    recordings = [
        Recording(name, tone_path, [ScoredCaption(text, 0)])
        for name, text in build_predictions(1).items()
    ]
    write_recordings_page(directory / RECORDINGS_PAGE, recordings, {MARKUP: MARKUP}, [MARKUP])

    long_tone_path = write_tone(source_directory / "long.wav", seconds=190)
    write_timed_pages(directory, tone_path, long_tone_path)
    hits = [
        build_hit(long_tone_path, file_name="z.wav", start=59.96, end=60.5),
        build_hit(tone_path, file_name=MARKUP, end=3, caption=MARKUP, tags=(Tag(MARKUP, 0.5),)),
        build_hit(None, file_name="deleted.wav", score=0.1, is_good_match=False),
    ]
    write_search_hits_page(directory / HITS_PAGE, QUERY, hits, {"Command": QUERY}, [MARKUP])

    directory = directory.rename(tmp_path_factory.mktemp("moved") / "100% sent")
    shutil.copytree(first_run / "decode_evaluation", directory / "scores")
    shutil.rmtree(source_directory)
    return directory


@pytest.fixture(
    scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)]
)
def browser(request):
    """A WebDriver. Firefox runs only with `-m slow`, unless a test uses `in_both_browsers`."""
    if not all(find_executables(request.param)):
        pytest.skip(f"{request.param} or its WebDriver is not installed")
    with start_browser(request.param) as driver:
        yield driver


@pytest.fixture
def page(browser, site_directory):
    return PageDriver(browser, site_directory)


@in_both_browsers
@pytest.mark.parametrize(
    "file_name", [REPORT_PAGE, COMPARISON_PAGE, RECORDINGS_PAGE, TIMELINE_PAGE, HITS_PAGE]
)
def test_page_loads_offline_escapes_text_and_fits_desktop_and_phone(page, file_name):
    page.open_file(file_name)
    page.wait_for_audio()
    page.wait_until(lambda: all(page.query_all("img", "node.naturalWidth")))
    assert page.query_all("audio", "node.duration")[-1] == pytest.approx(TONE_SECONDS, abs=0.1)
    assert not page.find_element("#missing-previews").is_displayed()
    assert MARKUP in page.get_clip_names()
    assert MARKUP in page.query_all(".caption, .segments span")
    assert page.query_all("#injected") == []
    assert "`" not in page.query_all("body", "node.innerText")[0]
    assert not any(re.match("http|//", url) for url in page.query_all("[src]", "node.src"))

    page.run_script("for (const node of document.querySelectorAll('details')) node.open = true")
    row = "#rows tr:nth-child(2)"
    selectors = [f"{row} audio", f"{row} .caption", "#filter"]
    if file_name in (REPORT_PAGE, COMPARISON_PAGE, HITS_PAGE):
        selectors.append(f"{row} .number")
    for viewport_size in (DESKTOP_SIZE, PHONE_SIZE):
        set_viewport(page.browser, *viewport_size)
        page.wait_for_layout()
        assert page.run_script(MIN_CONTRAST_SCRIPT) >= 4.5, viewport_size
        assert page.query_all("html", "node.scrollWidth - node.clientWidth") == [0], viewport_size
        scroll_script = "scrollBy(0, arguments[0].getBoundingClientRect().top - 140)"
        page.run_script(scroll_script, page.find_element(row))
        hidden_selectors = [selector for selector in selectors if not page.is_visible(selector)]
        assert hidden_selectors == [], viewport_size
        assert not any(page.query_all("[data-sort], #scores td", IS_CUT_OFF_EXPRESSION))


@pytest.mark.parametrize("file_name", [REPORT_PAGE, COMPARISON_PAGE, RECORDINGS_PAGE])
def test_clip_table_pages_sorts_and_plays_by_keyboard(page, file_name):
    page.open_file(file_name)
    if file_name == RECORDINGS_PAGE:
        page.tab_to("#filter", max_presses=1)
    else:
        page.press_keys(Keys.TAB, Keys.ENTER)
        page.wait_until(lambda: page.is_focused("#filter"))
    page.tab_to("#next", max_presses=3)
    all_names = page.get_clip_names()
    while page.find_element("#next").get_attribute("aria-disabled") == "false":
        page.press_keys(Keys.ENTER)
        all_names += page.get_clip_names()
    expected_count = 50 if file_name == COMPARISON_PAGE else len(REFERENCES)
    assert len(all_names) == len(set(all_names)) == expected_count
    last_page_names = page.get_clip_names()
    page.press_keys(Keys.ENTER)
    assert page.is_focused("#next")
    assert page.get_clip_names() == last_page_names

    page.press_keys(Keys.TAB, Keys.ENTER, Keys.ENTER)
    assert page.query_all("[aria-sort=descending] [data-sort]", "node.dataset.sort") == ["name"]
    matches = [re.fullmatch(r"clip (\d+)\.wav", name) for name in page.get_clip_names()]
    clip_indices = [int(match[1]) for match in matches if match]
    assert len(clip_indices) > 15
    assert clip_indices == sorted(clip_indices, reverse=True)

    page.wait_for_audio()
    page.tab_to("audio", max_presses=9)
    page.press_keys(Keys.SPACE)
    page.wait_until(lambda: page.query_all("audio", "!node.paused || node.ended")[0])


def test_filter_matches_word_prefixes_and_quoted_phrases(page):
    page.open_file(REPORT_PAGE)
    for query, expected_names in {
        "ice": ["ice.wav"],
        "SIR": ["siren.wav"],
        "rain, bird": ["Morning_HeavyRain2.wav"],
        "heavyrain": ["Morning_HeavyRain2.wav"],
        "alarm clock": ["wake.wav", "fire.wav"],
        '"alarm clock"': ["wake.wav"],
        "“alarm clo": ["wake.wav"],
        '"alar"': [],
        "the birds are singing": ["Morning_HeavyRain2.wav"],
        "sirens wailed": ["siren.wav"],
        '"sirens wailed"': [],
        "cafe\N{COMBINING ACUTE ACCENT}": ["wake.wav"],
        "大雪": ["fire.wav"],
        "<img (": [MARKUP],
    }.items():
        page.type_filter(query)
        assert page.get_clip_names() == expected_names, query
    page.type_filter("wake")
    page.find_element("option[value=references]").click()
    assert page.query_all("#count") == ["Nothing matches"]


def test_clip_table_scrolls_to_results_and_restores_state_after_back_and_reload(page):
    page.open_file(REPORT_PAGE)
    page.run_script("scrollTo(0, document.body.scrollHeight)")
    assert page.is_visible("[data-sort='0']")
    page.type_filter("clip")
    assert page.is_visible("#rows .name")

    page.find_element("[data-sort='0']").click()
    scores = load_scores(page.site_directory / "scores")
    cider_by_name = dict(zip(scores.clip_names, scores.get_clip_scores()["cider_d"], strict=True))
    matching_names = [name for name in cider_by_name if "clip" in name]
    expected_names = sorted(matching_names, key=cider_by_name.get, reverse=True)
    assert page.get_clip_names() == expected_names[:25]

    page.find_element("#next").click()
    page.browser.get((page.site_directory / "scores/scores.json").as_uri())
    for navigate in (page.browser.back, page.browser.refresh):
        navigate()
        assert page.query_all("#filter", "node.value") == ["clip"]
        assert page.get_clip_names() == expected_names[25:50]


def test_map_shows_each_points_caption_on_hover(page):
    page.open_file(REPORT_PAGE)
    plot = build_overlapping_proxy_plot()
    assert "40 of 60 clips" in page.query_all("#proxy", "node.innerText")[0]
    page.run_script("arguments[0].scrollIntoView()", page.find_element("#map"))
    expected = [[True, *labels] for labels in zip(plot.clip_names, plot.captions, strict=True)]
    assert page.query_all("#map circle", HOVER_EXPRESSION) == expected
    first_point = page.find_element("#map circle")
    ActionChains(page.browser, duration=0).move_to_element(first_point).perform()
    assert page.query_all("#selection mark") == [MARKUP]
    assert page.query_all("#selection li") == plot.captions[:5]


def test_curves_and_map_are_accessible_by_keyboard(page):
    page.open_file(REPORT_PAGE)
    assert f"Loss: {MARKUP}" in page.query_all("figcaption b")
    page.tab_to("summary", max_presses=2)
    page.press_keys(Keys.ENTER)
    assert page.find_element("figure tbody").text.split()[2:5] == ["2", "chosen", "24.691"]
    page.tab_to("#map", max_presses=6)
    page.press_keys(*[Keys.ARROW_RIGHT] * 7)
    assert page.query_all("#selection b, #selection mark") == ["siren.wav", "caption 6"]
    page.tab_to("#filter", max_presses=1)


def test_comparison_page_shows_both_predictions_and_the_references(page):
    page.open_file(COMPARISON_PAGE)
    assert page.query_all("h1") == [f"{MARKUP} vs other"]
    assert page.query_all("header .warning:not(#missing-previews)") == [MARKUP]
    assert page.query_all("figure:first-child .legend-item") == [MARKUP, "other"]
    page.type_filter("injected")
    assert page.query_all(".caption") == [MARKUP, "wind"]
    assert page.query_all(".references li") == REFERENCES[MARKUP]
    assert page.query_all("#rows .number")[0].startswith("-")


@in_both_browsers
@pytest.mark.parametrize("viewport_size", [DESKTOP_SIZE, PHONE_SIZE], ids=["desktop", "phone"])
def test_timeline_seeks_by_click_and_keyboard_and_filters_segments(page, viewport_size):
    page.open_file(TIMELINE_PAGE, viewport_size)
    page.wait_for_audio()
    page.run_script("document.querySelector('audio').playbackRate = 0.25")
    page.run_script("document.querySelector('.timeline').scrollLeft = 430")
    page.click_at(".timeline", x=100, y=130)  # the second segment, at 14 pixels per second
    page.wait_until(lambda: page.query_all("button[aria-current] > span") == ["rain falls"])
    assert 30 <= page.get_playback_seconds() < 33
    page.run_script("document.querySelector('.timeline').scrollLeft = 0")
    page.click_at(".timeline", x=140, y=30)  # the spectrogram
    page.wait_until(lambda: page.query_all("button[aria-current] > span") == [MARKUP])
    assert 9.8 <= page.get_playback_seconds() < 13

    page.run_script("arguments[0].focus()", page.find_element(".segments [tabindex='0']"))
    page.press_keys(Keys.END, Keys.ARROW_UP, Keys.ARROW_UP, Keys.ENTER)
    expected_text = "1:40.0\N{EN DASH}2:10.0"
    page.wait_until(lambda: page.query_all("button[aria-current] time") == [expected_text])
    assert 90 <= page.get_playback_seconds() < 95  # the preview starts at 0:10, with the span
    assert page.query_all(".timeline", "node.scrollLeft")[0] > 0

    page.type_filter("rain")
    assert page.get_clip_names() == [MARKUP]
    assert page.list_visible_segments() == ["rain falls", "rain stops"]


def get_segment_selector(row_number, segment_number):
    return f"#rows tr:nth-child({row_number}) .segments button:nth-child({segment_number})"


def click_element(page, selector):
    """Click an element, away from the sticky header."""
    element = page.find_element(selector)
    page.run_script("arguments[0].scrollIntoView({block: 'center'})", element)
    element.click()


def list_played_ranges(page, player_index):
    """Return the [start, end] in seconds of each range that a player has played."""
    expression = """Array.from({ length: node.played.length },
      (_, index) => [node.played.start(index), node.played.end(index)])"""
    return page.query_all("audio", expression)[player_index]


@in_both_browsers
def test_clicked_segment_stops_at_its_end_and_play_button_continues(page):
    page.open_file(TIMELINE_PAGE)
    # Without an audio device, Firefox skips to the end of a short recording, so this one is long.
    click_element(page, get_segment_selector(1, 2))
    page.wait_until(page.is_playing)
    page.run_script("document.querySelector('audio').currentTime = 59.5")
    page.wait_until(lambda: not page.is_playing())
    assert 59.98 < page.get_playback_seconds() < 62
    assert page.query_all("button[aria-current] > span") == ["rain falls"]

    page.run_script("document.querySelector('audio').play()")
    page.wait_until(lambda: page.query_all("button[aria-current] > span") == ["a dog is barking"])
    assert page.is_playing()


def test_space_pauses_and_resumes_after_a_click(page):
    page.open_file(TIMELINE_PAGE, (1280, 600))
    for selector in (".segment-block", get_segment_selector(1, 2), ".track img"):
        click_element(page, selector)
        page.wait_until(page.is_playing)
        page.run_script("document.querySelector('audio').currentTime += 5")
        scroll_offset = page.run_script("return scrollY")
        page.press_keys(Keys.SPACE)
        assert not page.is_playing(), selector
        paused_seconds = page.get_playback_seconds()
        page.press_keys(Keys.SPACE)
        assert page.is_playing(), selector
        assert page.get_playback_seconds() >= paused_seconds - 0.1, selector
        assert page.run_script("return scrollY") == scroll_offset, selector
        page.press_keys(Keys.SPACE)


@in_both_browsers
def test_page_seeks_on_server_without_range_support_and_downloads_only_on_demand(page):
    with serve_directory(page.site_directory) as (url, requested_paths):
        page.open_url(f"{url}/{SERVED_PAGE}")
        page.wait_until(lambda: page.query_all("audio", "node.readyState")[-1])
        audio_paths = {path for path in requested_paths if path.endswith(".mp3")}

        for row_number in (LONG_RECORDING_COUNT, 1):
            click_element(page, get_segment_selector(row_number, 5))
            page.wait_until(lambda index=row_number - 1: list_played_ranges(page, index))
            assert list_played_ranges(page, row_number - 1)[0][0] == pytest.approx(120, abs=0.1)
        click_element(page, get_segment_selector(LONG_RECORDING_COUNT + 1, 4))
        page.wait_until(lambda: list_played_ranges(page, -1))
        assert list_played_ranges(page, -1)[0][0] == pytest.approx(1, abs=0.1)

        assert len(audio_paths) == 1  # the short recording
        is_downloaded = page.query_all("audio", "node.src.startsWith('blob:')")
        assert is_downloaded == [True, *[False] * (LONG_RECORDING_COUNT - 1), True]

        page.run_script("document.querySelectorAll('audio')[1].play().catch(() => {})")
        page.wait_until(lambda: list_played_ranges(page, 1))
        assert page.query_all("audio", "node.seekable.length && node.seekable.end(0)")[1] > 179


def test_page_streams_audio_from_server_with_range_support(page):
    with serve_directory(page.site_directory, RangeHandler) as (url, _):
        page.open_url(f"{url}/{SERVED_PAGE}")
        click_element(page, get_segment_selector(1, 5))
        page.wait_until(lambda: list_played_ranges(page, 0))
        assert list_played_ranges(page, 0)[0][0] == pytest.approx(120, abs=0.1)
        assert page.query_all("audio", "node.src")[0].startswith(url)


def test_filter_matches_inflections_and_tags_of_segments(page):
    page.open_file(TIMELINE_PAGE)
    for query, expected_captions in {
        "dog barks": ["a dog is barking", "dogs bark"],
        "a dog is barking": ["a dog is barking", "dogs bark"],
        "raining stopped": ["rain stops"],
        '"dogs bark"': ["dogs bark"],
        "thunder": ["a dog is barking"],
        "rain wind": [],  # only the caption of the whole recording has both
    }.items():
        page.type_filter(query)
        assert page.list_visible_segments() == expected_captions, query
    assert page.is_visible(".no-match")


def test_stems_are_equal_only_for_inflections_of_one_word(page):
    word_groups = [
        "bee bees",
        "being",
        "buzz buzzes buzzing",
        "car cars",
        "care cared caring",
        "child children",
        "constructor",
        "cry cries cried crying",
        "echo echoes echoing",
        "glass glasses",
        "hum hums humming hummed",
        "play plays played playing",
        "purr purrs purring",
        "ring rings ringing rang",
        "sneeze sneezes sneezing",
        "speed speeds speeding",
        "tap taps tapping",
        "tape tapes taping",
        "whistle whistles whistled whistling",
    ]
    page.open_file(HITS_PAGE)
    script = "return arguments[0].map((words) => [...new Set(words.split(' ').map(getStem))])"
    stems_by_group = page.run_script(script, word_groups)
    assert [stems for stems in stems_by_group if len(stems) > 1] == []
    assert len({stems[0] for stems in stems_by_group}) == len(word_groups)


def test_filter_counts_segments_and_recordings(page):
    page.open_file(TIMELINE_PAGE)
    assert page.query_all("#count") == ["10 segments in 3 recordings"]
    page.type_filter("rain")
    assert page.query_all("#count") == ["2 segments in 1 recording"]


def test_filter_scrolls_timeline_to_first_match_on_a_phone(page):
    page.open_file(TIMELINE_PAGE, LARGE_PHONE_SIZE)
    page.type_filter("wind")
    expression = "node.getBoundingClientRect().left"
    assert 0 < page.query_all(".segment-block:not(.unmatched)", expression)[0] < 290
    page.browser.refresh()
    assert 0 < page.query_all(".segment-block:not(.unmatched)", expression)[0] < 290


def test_captions_show_label_confidence_and_strongest_tags(page):
    page.open_file(TIMELINE_PAGE)
    row = "#rows tr:first-child"
    assert page.query_all(f"{row} .label") == ["Whole recording"]
    assert page.query_all(f"{row} .prediction .details > *") == [
        "confidence 0.46",
        "Dog 0.80",
        "Rain 0.70",
        "Thunder 0.30",
    ]
    assert page.query_all(f"{get_segment_selector(1, 3)} .details > *") == [
        "confidence 0.20",
        "Dog 0.80",
        "Thunder 0.30",
    ]
    assert page.query_all(f"{get_segment_selector(1, 1)} .details > *") == ["confidence 0.00"]
    assert page.query_all("#rows tr:last-child .details") == []
    caption_top, timeline_top = (
        page.find_element(f"{row} {selector}").location["y"]
        for selector in (".caption", ".timeline")
    )
    assert caption_top < timeline_top


def test_short_time_ranges_have_distinct_ends(page):
    page.open_file(TIMELINE_PAGE)
    assert page.query_all("#rows tr:last-child time")[:2] == [
        "0:00.0\N{EN DASH}0:00.4",
        "0:00.400\N{EN DASH}0:00.430",
    ]
    assert page.query_all(".name small")[1] == "0:00.2\N{EN DASH}0:00.8"


def test_comparison_page_shows_main_score_without_scrolling_on_a_phone(page):
    page.open_file(COMPARISON_PAGE, LARGE_PHONE_SIZE)
    assert not any(page.query_all("#scores td", IS_CUT_OFF_EXPRESSION))
    assert page.query_all(".main-metric th") == ["CIDEr-D"]
    assert page.is_visible(".main-metric .difference")


def test_clip_table_restores_original_order_by_third_click_or_button(page):
    page.open_file(COMPARISON_PAGE)
    page.type_filter("clip 1")  # fewer players to load
    original_names = page.get_clip_names()
    for is_original in (False, False, True):
        click_element(page, "[data-sort=name]")
        assert (page.get_clip_names() == original_names) == is_original
    click_element(page, "[data-sort=name]")
    click_element(page, "#reset-order")
    assert page.get_clip_names() == original_names
    assert page.query_all("[aria-sort]") == []
    assert page.is_focused("[data-sort=name]")


@pytest.mark.parametrize(
    ("file_name", "viewport_size", "selector"),
    [
        (TIMELINE_PAGE, (1280, 490), "#rows tr:nth-child(2) audio"),
        (SERVED_PAGE, LARGE_PHONE_SIZE, get_segment_selector(2, 1)),
    ],
    ids=["player", "segment_on_phone"],
)
def test_keyboard_focus_is_not_under_the_sticky_header(page, file_name, viewport_size, selector):
    page.open_file(file_name, viewport_size)
    page.wait_until(lambda: all(page.query_all("audio", "node.controls")[:4]))
    element = page.find_element(selector)
    # Focuses the next row's player, and scrolls `element` to the top edge of the viewport.
    page.run_script(
        """arguments[0].closest("tr").nextElementSibling.querySelector("audio").focus();
        scrollBy(0, arguments[0].getBoundingClientRect().top - 10);""",
        element,
    )
    page.wait_for_layout()
    assert not page.is_visible(selector)
    page.tab_to(selector, max_presses=3, is_backward=True)
    page.wait_for_layout()
    assert page.is_visible(selector)


def test_hits_page_shows_query_as_text_and_plays_only_the_hit(page):
    page.open_file(HITS_PAGE)
    assert page.query_all("h1, title, #setup code") == [*[f"Search: {QUERY}"] * 2, QUERY]
    assert page.query_all("#injected") == []
    assert page.query_all("#summary") == ["3 hits, best first: 2 good and 1 weak."]
    assert page.get_clip_names() == ["z.wav", MARKUP, "deleted.wav"]
    assert page.query_all(".name small")[0] == "1:00.0\N{EN DASH}1:00.5"
    assert page.query_all("#rows .number") == ["0.87", "0.87", "0.10"]
    assert page.query_all(".tag")[:3] == ["Bark 0.90", "Rain 0.40", f"{MARKUP} 0.50"]
    label, note = page.query_all("#rows tr:last-child :is(.label, .warning)")[::-1]
    assert (label, note[:20]) == ("Weak match", "The audio is missing")

    page.wait_for_audio()
    assert page.query_all("audio", "node.duration") == pytest.approx([0.54, 3], abs=0.1)
    page.click_at(".track img", x=5, y=30)
    page.wait_until(lambda: page.query_all("audio", "node.ended")[0])


def test_page_without_its_assets_directory_shows_an_alert(page, tmp_path):
    page.open_file(shutil.copy(page.site_directory / REPORT_PAGE, tmp_path))
    page.wait_until(lambda: page.is_visible("#missing-previews"))
    assert "report #1_assets" in page.find_element("#missing-previews").text
    assert page.get_clip_names()[0] == MARKUP


@in_both_browsers
def test_single_file_page_shows_an_alert_only_if_truncated(page, tmp_path):
    text = (page.site_directory / SINGLE_FILE_PAGE).read_text(encoding="utf-8")
    (tmp_path / "complete.html").write_text(text, encoding="utf-8")
    page.open_file(tmp_path / "complete.html")
    page.wait_for_audio()
    assert not page.find_element("#missing-previews").is_displayed()

    (tmp_path / "truncated.html").write_text(text[: text.rindex("<script")], encoding="utf-8")
    page.open_file(tmp_path / "truncated.html")
    page.wait_until(lambda: "is truncated" in page.find_element("#missing-previews").text)
