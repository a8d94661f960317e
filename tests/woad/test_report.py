"""The reports, in Chromium."""

import json
import re

import numpy as np
import pytest

from tests.helpers import ODD_LABEL
from video_jax.media.write import write_video
from video_jax.report.page import Page
from woad_jax import Detector, detect_events, load_run
from woad_jax.datasets.features import Features, wrap_array_stream
from woad_jax.datasets.records import Segment, Video
from woad_jax.scoring.event_matching import match_events
from woad_jax.scoring.event_metrics import compute_event_metrics
from woad_jax.scoring.report import add_results

pytestmark = pytest.mark.integration

WIDE, PHONE = {"width": 1200, "height": 800}, {"width": 360, "height": 700}


def open_page(browser, path, **options):
    page, errors = browser.new_page(**options), []
    page.on("pageerror", errors.append)
    page.on(
        "request",
        lambda r: r.url.startswith(("file:", "blob:", "data:")) or errors.append(r.url),
    )
    page.goto(path.as_uri())
    return page, errors


@pytest.fixture(scope="module")
def report_path(video_run, tmp_path_factory):
    """A report of fourteen error-free videos, and one of ten minutes that brightens with time."""
    directory, run = tmp_path_factory.mktemp("report"), load_run(video_run)
    frames = (np.full((32, 32, 3), second_lane // 3, np.uint8) for second_lane in range(600))
    write_video(directory / "long.mp4", frames, 1)

    def match_video(name, seconds, segments, pulses, video_path=None):
        probabilities = np.zeros((5 * seconds, 2), np.float32)
        for label, start, end, probability in pulses:
            probabilities[5 * start : 5 * end, label] = probability
        video = Video(
            name, tuple({s[0] for s in segments}), tuple(Segment(*s) for s in segments), seconds, 5.0,
            features=Features([wrap_array_stream(probabilities, name)]), video_path=video_path,
        )  # fmt: skip
        return match_events(video, probabilities, run.thresholds, 5.0)

    videos = [match_video(f"right {n}", 9, [(1, 2, 4)], [(1, 2, 4, 1)]) for n in range(14)]
    segments = [(0, 100, 104), (1, 300, 304)]
    pulses = [(0, 100, 104, 1), (1, 101, 105, 0.99), (0, 450, 452, 1)]
    videos.append(match_video("<i>long</i>", 600, segments, pulses, str(directory / "long.mp4")))
    page = Page("A report", run.classes)
    add_results(
        page, run, {"events": compute_event_metrics(videos, run.classes, run.thresholds)}, videos
    )
    page.write_html(directory / "report.html")
    return directory / "report.html"


def get_video_time(page):
    page.wait_for_function(
        "() => { const v = document.querySelector('video'); return v.readyState >= 2 && !v.seeking }"
    )
    return page.evaluate("document.querySelector('video').currentTime")


BRIGHTNESS_SCRIPT = """() => {
  const canvas = document.createElement('canvas').getContext('2d');
  canvas.drawImage(document.querySelector('video'), 0, 0);
  return canvas.getImageData(8, 8, 1, 1).data[0];
}"""


@pytest.mark.parametrize("viewport", [WIDE, PHONE])
def test_the_worst_errors_come_first_and_link_to_their_timestamps(browser, report_path, viewport):
    page, errors = open_page(browser, report_path, viewport=viewport)
    assert (
        page.locator("main > p")
        .first.inner_text()
        .startswith("Found 15 of 16 actions, with 2 false")
    )
    rows = page.locator("table").first.locator("tr")
    assert [text.split("\t")[:3] for text in rows.all_inner_texts()[1:]] == [
        ["red", "missed", "5:00.0"], [ODD_LABEL, "false alarm", "7:30.2"], ["red", "false alarm", "1:41.2"],
    ]  # fmt: skip
    assert page.locator("h3").first.inner_text() == "<i>long</i>"
    assert "Left out are 0 with mistakes and 3 without" in page.inner_text("main")
    get_video_time(page)
    rows.nth(2).locator("td").first.click()
    assert get_video_time(page) == pytest.approx(450.2, abs=0.01)
    assert page.evaluate(BRIGHTNESS_SCRIPT) == pytest.approx(150, abs=4)
    assert 0 <= page.locator("video").bounding_box()["y"] < viewport["height"] / 2
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
    sizes = page.evaluate(
        "[...document.querySelectorAll('main *')].map(e => parseFloat(getComputedStyle(e).fontSize))"
    )
    assert min(sizes) >= 12 and not errors


def test_keys_step_through_the_events_and_zoom(browser, report_path):
    page, errors = open_page(browser, report_path, viewport=WIDE)
    get_video_time(page)
    visited = []
    for key in "nnnnp":
        page.keyboard.press(key)
        visited.append(round(get_video_time(page)))
    assert visited == [100, 101, 300, 450, 300]
    track, width = (
        page.locator(".track").first,
        page.locator(".track").first.bounding_box()["width"],
    )
    for key in "++++-":
        page.keyboard.press(key)
    assert track.bounding_box()["width"] == pytest.approx(8 * width, abs=1)
    assert 0 < page.locator(".cursor").first.bounding_box()["x"] < WIDE["width"]
    page.locator(".axis").first.get_by_text("5:00").wait_for()
    page.keyboard.press("ArrowRight")
    assert get_video_time(page) == pytest.approx(301)
    for _ in range(2):
        page.get_by_role("button", name="Next event").first.click()
    assert page.locator(".current h3").inner_text() == "right 0" and not errors


def test_each_class_has_a_lane_and_one_colour_in_light_and_dark(browser, report_path, video_run):
    backgrounds = set()
    for scheme in ("light", "dark"):
        page, _ = open_page(browser, report_path, color_scheme=scheme, java_script_enabled=False)
        colours = page.evaluate(
            "[...document.querySelectorAll('.lane')].map(e => [e.dataset.name, getComputedStyle(e.querySelector('polyline')).stroke])"
        )
        assert len(set(map(tuple, colours))) == len({colour for _, colour in colours}) == 2
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    # Even with no script, the detections that overlap in time are both in view.
    first_lane, second_lane = (page.locator(".lane").nth(n) for n in range(2))
    above, below = (
        lane.locator(".detected").first.bounding_box() for lane in (first_lane, second_lane)
    )
    assert (
        abs(above["x"] - below["x"]) < above["width"] and above["y"] + above["height"] < below["y"]
    )
    threshold = 1 - float(first_lane.locator(".threshold").get_attribute("y1")) / 100
    assert threshold == pytest.approx(load_run(video_run).thresholds[0], abs=1e-3)


def test_a_runs_report_has_all_its_sections(browser, video_run):
    page, errors = open_page(browser, video_run / "report.html")
    events = json.loads((video_run / "results.json").read_text())["events"]
    assert re.match(f"Found {events['found']} of 2", page.locator(".headline").inner_text())
    assert page.locator("h2").all_inner_texts()[-6:] == [
        "Events by class", "Test videos", "Thresholds", "The papers' figures", "Losses", "Mined proposals",
    ]  # fmt: skip
    assert get_video_time(page) < 0.1 and not errors


def test_a_detections_report_seeks(browser, video_run, clip, tmp_path):
    events = list(detect_events(Detector(video_run), [clip], report=tmp_path / "page.html"))
    page, errors = open_page(browser, tmp_path / "page.html")
    get_video_time(page)
    track = page.locator(".track")
    track.click(position={"x": track.bounding_box()["width"] / 2, "y": 8})
    assert get_video_time(page) == pytest.approx(3, abs=0.1)
    page.locator("tr", has_text=ODD_LABEL).last.click()
    starts = [event.time for event in events if (event.event, event.label) == ("start", ODD_LABEL)]
    assert get_video_time(page) == pytest.approx(starts[-1], abs=0.01) and not errors
