"""The library leaves its host's process as it was, and the cache stays within its limits."""

import json
import os
import subprocess
import sys
import textwrap
import time

import pytest

import woad_jax
from tests import helpers
from video_jax import cache

pytestmark = pytest.mark.integration

STATE = """
import logging, os, signal, sys, threading
import jax

def get_state():
    loggers = [logging.getLogger(name) for name in ("", "woad_jax", "okfem_jax", "video_jax", "absl")]
    return {
        **jax.config.values,
        "loggers": [(log.level, list(log.handlers), log.propagate) for log in loggers],
        "disabled": logging.root.manager.disable,
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook),
        "signals": [signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
        "environment": {k: v for k, v in os.environ.items() if k.startswith(("JAX", "XLA"))},
    }

def list_changes(before=get_state()):
    return [name for name, value in get_state().items() if before.get(name, value) != value]
"""


@pytest.mark.slow
def test_the_library_changes_no_global_state_but_a_command_may(video_run, clip, tmp_path):
    script = f"""
        import okfem_jax, woad_jax
        detector = woad_jax.Detector({str(video_run)!r})
        assert list(woad_jax.detect_events(detector, [{str(clip)!r}]))
        okfem_jax.find_keyframes({str(clip)!r}, "keyframes")
        woad_jax.train_and_evaluate(woad_jax.load_config("demo", {helpers.SMALL}), "run")
        print(list_changes())
        from woad_jax import export
        export.main(["--workdir=run", "--out=step.jaxexport"])
        print(list_changes())
    """
    command = [sys.executable, "-c", STATE + textwrap.dedent(script)]
    env = {**os.environ, "WOAD_CACHE": str(tmp_path / "cache")}
    process = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    library, _, command = process.stdout.splitlines()
    assert library == "[]" and "jax_compilation_cache_dir" in command


@pytest.fixture
def small_cache(tmp_path, monkeypatch):
    """A cache with room for two entries. It holds four, of which the first is the oldest."""
    monkeypatch.setenv("WOAD_CACHE", str(tmp_path))
    monkeypatch.setenv("WOAD_CACHE_GB", "0.0002")
    names = "frames/{}.npy", "features/{}", "clips/00/{}.npz", "converted/{}.float32"
    entries = [tmp_path / name.format("0" * 16) for name in names]
    for age, entry in enumerate(entries):
        file = entry if entry.suffix else entry / "a.npy"
        file.parent.mkdir(parents=True)
        file.write_bytes(bytes(90_000))
        os.utime(entry, (age, age))
    return entries


def test_the_least_recently_used_entries_go_and_no_other_file(small_cache, tmp_path):
    (user_file := tmp_path / "features/user_file.npy").write_bytes(bytes(900_000))
    os.utime(user_file, (0, 0))
    with cache.protect_entries():
        cache.get_entry_path("frames", small_cache[0].name)
    assert [entry.exists() for entry in small_cache] == [True, False, False, True]
    assert user_file.exists()


def test_what_a_running_process_uses_stays_until_it_is_killed(small_cache, monkeypatch):
    script = f"""
        from video_jax import cache
        with cache.protect_entries():
            print(cache.get_entry_path("frames", {small_cache[0].name!r}), flush=True)
            input()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    monkeypatch.setenv("WOAD_CACHE_GB", "0")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        time.sleep(0.05)  # file times are coarse
        with cache.protect_entries():
            pass
        assert [entry.exists() for entry in small_cache] == [True, False, False, False]
        other.kill()
    with cache.protect_entries():
        pass
    assert not small_cache[0].exists() and not list(cache.get_root().glob(".in-use/*"))


def test_a_data_set_above_the_limit_is_kept_while_it_is_the_latest(
    video_run, small_cache, monkeypatch
):
    monkeypatch.setenv("WOAD_CACHE_GB", "0")
    stored = json.loads((video_run / "results.json").read_text())
    assert woad_jax.evaluate_run(video_run)["per_class"] == stored["per_class"]
    assert len(list(cache.get_root().glob("features/*/features/*.npy"))) == 3
    assert not any(entry.exists() for entry in small_cache)
    monkeypatch.setenv("WOAD_CACHE_GB", "lots")
    with pytest.raises(woad_jax.InputError, match="WOAD_CACHE_GB: expected a number"):
        woad_jax.evaluate_run(video_run)


def test_a_command_trims_the_compiled_programs(tmp_path):
    (tmp_path / "xla").mkdir()
    for age in range(3):
        with (path := tmp_path / f"xla/{age}-cache").open("wb") as file:
            file.truncate(cache.COMPILED_BYTES // 2)  # sparse
        os.utime(path, (age, age))
    process = helpers.start_process(
        "woad_jax.train", "--config=absent", env={"WOAD_CACHE": str(tmp_path)}
    )
    helpers.wait_for_exit(process, status=1)
    assert sorted(path.name for path in tmp_path.glob("xla/*")) == ["1-cache", "2-cache"]
