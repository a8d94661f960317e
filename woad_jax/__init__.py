"""WOAD: online action detection, learnt from video-level tags. See docs/python.md."""

from typing import TYPE_CHECKING

from video_jax import lazy

# These imports are the public API. At run time, each happens when its name is first used.
if TYPE_CHECKING:
    from video_jax.cache import cache_compilations as cache_compilations
    from video_jax.errors import InputError as InputError
    from video_jax.features.extraction import extract_features as extract_features
    from video_jax.features.recipe import Recipe as Recipe
    from video_jax.report.page import show_report as show_report
    from woad_jax.config import load_config as load_config
    from woad_jax.datasets.gestures import write_example as write_example
    from woad_jax.datasets.load import prepare_tfds as prepare_tfds
    from woad_jax.datasets.records import Dataset as Dataset
    from woad_jax.datasets.records import Video as Video
    from woad_jax.extensions import Extensions as Extensions
    from woad_jax.live.detector import Detector as Detector
    from woad_jax.live.exported import export_step as export_step
    from woad_jax.live.pipeline import detect_events as detect_events
    from woad_jax.live.step import OnlineModel as OnlineModel
    from woad_jax.models.cores import Core as Core
    from woad_jax.run import Run as Run
    from woad_jax.run import load_run as load_run
    from woad_jax.run import new_model as new_model
    from woad_jax.scoring.events import Event as Event
    from woad_jax.scoring.score import evaluate_checkpoint as evaluate_checkpoint
    from woad_jax.scoring.score import evaluate_run as evaluate_run
    from woad_jax.scoring.score import evaluate_scores as evaluate_scores
    from woad_jax.scoring.scorer import Scorer as Scorer
    from woad_jax.scoring.summary import results_table as results_table
    from woad_jax.training.experiment import train_and_evaluate as train_and_evaluate
else:
    __all__, __getattr__, __dir__ = lazy.create_exports(globals())
