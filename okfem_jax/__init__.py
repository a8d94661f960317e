"""OKFEM: keyframes as frames arrive, for summaries and recognition. See docs/python.md."""

from typing import TYPE_CHECKING

from video_jax import lazy

# These imports are the public API. At run time, each happens when its name is first used.
if TYPE_CHECKING:
    from okfem_jax.config import load_config as load_config
    from okfem_jax.datasets.synthetic_scenes import write_example as write_example
    from okfem_jax.extraction.find import find_keyframes as find_keyframes
    from okfem_jax.extraction.keyframer import ModuleFrame as ModuleFrame
    from okfem_jax.extraction.pipeline import Budget as Budget
    from okfem_jax.extraction.selector import Keyframe as Keyframe
    from okfem_jax.extraction.selector import Selector as Selector
    from okfem_jax.extraction.shots import Boundary as Boundary
    from okfem_jax.recognition.classifier import load_classifier as load_classifier
    from okfem_jax.results import results_table as results_table
    from okfem_jax.run import load_keyframer as load_keyframer
    from okfem_jax.stream import Policy as Policy
    from okfem_jax.summary.video import summarize_video as summarize_video
    from okfem_jax.summary.video import summarize_videos as summarize_videos
    from okfem_jax.tasks import evaluate_run as evaluate_run
    from okfem_jax.tasks import train_and_evaluate as train_and_evaluate
    from video_jax.cache import cache_compilations as cache_compilations
    from video_jax.errors import InputError as InputError
    from video_jax.report.page import show_report as show_report
else:
    __all__, __getattr__, __dir__ = lazy.create_exports(globals())
