"""Time the HTML pages, with the data in the directory that CFSR_TEST_DATA names.

browser   open and filter a report of N clips with Clotho's captions, in each browser
previews  write the previews of N clips of 15 to 30 s, which dominate stage 10
long      write and then open the page of one recording of N minutes
"""

import argparse
import os
import shutil
import statistics
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile

from benchmarks.speed.datasets import SAMPLE_RATE_HZ
from benchmarks.speed.runner import REPOSITORY_ROOT
from benchmarks.speed.timing import Measurements, measure_median_seconds, run_in_subprocess
from espnet_plugins import Segment
from espnet_plugins.audio.source import AudioSource
from espnet_plugins.report.html.experiment import ReportClip, ReportContent, write_report
from espnet_plugins.report.html.recordings import Recording, write_recordings_page
from espnet_plugins.report.media.previews import PreviewSet
from espnet_plugins.scoring.scorer import score_and_save
from espnet_plugins.tables.captions import read_captions, write_captions, write_predictions

_FILTER_QUERIES = ("rain, bird", '"a door"')
_KEYSTROKE_INTERVAL_SECONDS = 0.15
_LOAD_COUNT = 5
_SEGMENT_SECONDS = 10

# Both scripts report their time in milliseconds after the browser has painted the next frame.
_AFTER_PAINT = "const afterPaint = (callback) => requestAnimationFrame(() => setTimeout(callback));"
_LOAD_TIME_SCRIPT = f"{_AFTER_PAINT} afterPaint(() => arguments[0](performance.now()));"
_FILTER_TIME_SCRIPT = f"""{_AFTER_PAINT}
const filter = document.getElementById("filter");
const start = performance.now();
filter.value = arguments[0];
filter.dispatchEvent(new Event("input"));
afterPaint(() => arguments[1](performance.now() - start));"""


def measure_report(directory: Path, clip_count: int) -> None:
    """Write a report of `clip_count` clips, and print its latencies in each browser."""
    caption_sets = islice(cycle(_read_caption_sets()), clip_count)
    captions = {f"clip {index}.wav": texts for index, texts in enumerate(caption_sets)}
    references_path = directory / "references.csv"
    predictions_path = directory / "predictions.csv"
    write_captions(references_path, {name: texts[1:] for name, texts in captions.items()})
    write_predictions(predictions_path, {name: texts[0] for name, texts in captions.items()})
    score_and_save(references_path, predictions_path, ["bleu", "rouge_l", "cider_d"])
    clips = [
        ReportClip(name, texts, audio_path)
        for (name, texts), audio_path in zip(captions.items(), cycle(_list_audio_paths()))
    ]
    page_path = directory / "report.html"
    write_report(page_path, ReportContent("large", [], {"evaluation": directory}, clips))
    _measure_in_browsers(page_path)


def measure_previews(directory: Path, clip_count: int) -> None:
    """Print the time, size and peak memory of writing `clip_count` previews."""
    print(run_in_subprocess(_write_previews, directory, clip_count))


def measure_long_recording(directory: Path, minutes: int) -> None:
    """Print the time to write the page of a long recording, and its latencies in each browser."""
    segment_count = minutes * 60 // _SEGMENT_SECONDS
    frame_count = _SEGMENT_SECONDS * SAMPLE_RATE_HZ
    with soundfile.SoundFile(directory / "long.wav", "w", SAMPLE_RATE_HZ, channels=1) as file:
        for path in islice(cycle(_list_audio_paths()), segment_count):
            samples, _ = soundfile.read(path, frames=frame_count, dtype="int16")
            file.write(samples)
    print(run_in_subprocess(_write_recording_page, directory, segment_count))
    _measure_in_browsers(directory / "long.html")


def _list_audio_paths() -> list[Path]:
    return sorted(Path(os.environ["CFSR_TEST_DATA"]).glob("clotho_mini/*/*.wav"))


def _read_caption_sets() -> list[list[str]]:
    """Read the captions of every Clotho clip."""
    paths = sorted(Path(os.environ["CFSR_TEST_DATA"]).glob("clotho_v2/clotho_captions_*.csv"))
    return [captions for path in paths for captions in read_captions(path).values()]


def _measure_in_browsers(page_path: Path) -> None:
    """Print the page's load time and its latency per keystroke in the filter field."""
    sys.path.append(str(REPOSITORY_ROOT / "tests"))
    from support.browsers import BROWSER_EXECUTABLES, set_viewport, start_browser

    for engine in BROWSER_EXECUTABLES:
        with start_browser(engine) as browser:
            set_viewport(browser, 1280, 800)
            load_ms = []
            for _ in range(_LOAD_COUNT):
                browser.get("about:blank")
                browser.get(page_path.as_uri())
                load_ms.append(browser.execute_async_script(_LOAD_TIME_SCRIPT))
            browser.execute_script("document.getElementById('list').scrollIntoView()")
            browser.find_element("id", "filter").click()
            key_ms = []
            for query in _FILTER_QUERIES:
                for length in range(len(query) + 1):
                    time.sleep(_KEYSTROKE_INTERVAL_SECONDS)
                    key_ms.append(browser.execute_async_script(_FILTER_TIME_SCRIPT, query[:length]))
        print(
            f"{engine}: load {statistics.median(load_ms):.0f} ms (max {max(load_ms):.0f}); "
            f"keystroke {statistics.median(key_ms):.0f} ms (max {max(key_ms):.0f})"
        )


def _write_previews(directory: Path, clip_count: int) -> Measurements:
    previews = PreviewSet(directory / "report.html")
    for index, source_path in enumerate(islice(cycle(_list_audio_paths()), clip_count)):
        path = shutil.copyfile(source_path, directory / f"{index}.wav")
        previews.add_audio(AudioSource(path))
    seconds = measure_median_seconds(previews.write_missing)
    total_bytes = sum(path.stat().st_size for path in previews.get_paths())
    return {"seconds": seconds, "mb": total_bytes / 1e6}


def _write_recording_page(directory: Path, segment_count: int) -> Measurements:
    caption_sets = islice(cycle(_read_caption_sets()), segment_count)
    segments = [
        Segment(index * _SEGMENT_SECONDS, (index + 1) * _SEGMENT_SECONDS, captions[0])
        for index, captions in enumerate(caption_sets)
    ]
    recordings = [Recording("long.wav", directory / "long.wav", segments=segments)]
    page_path = directory / "long.html"
    return {"seconds": measure_median_seconds(lambda: write_recordings_page(page_path, recordings))}


def main() -> None:
    cases = {
        "browser": (measure_report, 5000),
        "previews": (measure_previews, 1045),
        "long": (measure_long_recording, 180),
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("--size", type=int, metavar="N", help="default: 5000, 1045 or 180, by case")
    args = parser.parse_args()
    measure_case, default_size = cases[args.case]
    with TemporaryDirectory() as temporary_directory:
        measure_case(Path(temporary_directory), args.size or default_size)


if __name__ == "__main__":
    main()
