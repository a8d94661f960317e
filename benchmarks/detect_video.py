"""From an H.264 file to events, beside plain decoding and an OpenCV and PyTorch script.

    python benchmarks/detect_video.py [--clips=FOLDER] [--seconds=120] [--heights 360 720]

The video is the clips of FOLDER, one after another, or else generated. It has 30 frames a second,
at 1 Mbit/s for 360p and 3 Mbit/s for 720p. Programs are timed from start to exit, with a warm
compilation cache. The peer is in torch_opencv.py.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import av
import common
import inputs

from video_jax.networks.hub import find_weights
from woad_jax import Detector, cache_compilations, detect_events

BIT_RATES = {360: 1_000_000, 720: 3_000_000}
PEER = Path(__file__).with_name("torch_opencv.py")


def decode(video):
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def make_jobs(video, workdirs, store):
    def make_command_job(name):
        return common.make_process_job(
            "-m", "woad_jax.detect", video, f"--workdir={workdirs[name]}"
        )

    def make_api_job(name):
        detector = Detector(workdirs[name])
        return lambda: list(detect_events(detector, [video]))

    def extract():
        common.measure_process("-m", "woad_jax.extract", video, f"--out={store}")
        shutil.rmtree(store)

    return {
        "woad detect": make_command_job("both"),
        "woad detect, motion alone": make_command_job("motion"),
        "woad detect, no flow": make_command_job("no_flow"),
        "woad extract": extract,
        "detect_events, once loaded": make_api_job("both"),
        "detect_events, motion alone": make_api_job("motion"),
        "plain decoding": lambda: decode(video),
    }


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--clips", type=Path)
    flags.add_argument("--seconds", type=int, default=120)
    flags.add_argument("--heights", type=int, nargs="+", choices=BIT_RATES, default=list(BIT_RATES))
    flags.add_argument("--rounds", type=int, default=3)
    options = flags.parse_args()
    cache_compilations()
    runs = {
        name: inputs.make_untrained_video_run(**settings)
        for name, settings in inputs.ENCODERS.items()
    }
    weights = find_weights(runs["both"].features.encoder.weights)
    times, ratios = {}, {}
    with tempfile.TemporaryDirectory() as directory:
        workdirs = {name: inputs.save_run(run, Path(directory, name)) for name, run in runs.items()}
        for height in options.heights:
            video, size = Path(directory, "video.mp4"), (height * 16 // 9, height)
            if options.clips:
                inputs.concatenate_videos(
                    video, options.clips, options.seconds, size, BIT_RATES[height]
                )
            else:
                inputs.write_panning_video(video, options.seconds, size, BIT_RATES[height])
            jobs = make_jobs(video, workdirs, Path(directory, "store"))
            if not times:
                common.time_jobs(jobs, rounds=1)  # fills the compilation cache
            jobs["torch_opencv"] = common.make_process_job(PEER, video, weights)
            jobs["torch_opencv, our keyframes"] = common.make_process_job(
                PEER, video, weights, "keyframes"
            )
            times[f"{height}p"] = durations = common.time_jobs(jobs, options.rounds)
            peers = "woad detect, no flow", "torch_opencv", "torch_opencv, our keyframes"
            ratios |= {
                f"{peer}, {height}p": durations[peer] / durations["woad detect"] for peer in peers
            }
            motion = durations["plain decoding"] / durations["detect_events, motion alone"]
            ratios[f"plain decoding, against motion alone, {height}p"] = motion
    rows = [(name, *(durations[name] for durations in times.values())) for name in jobs]
    common.print_results([("seconds", *times), *rows], ratios)


if __name__ == "__main__":
    main()
