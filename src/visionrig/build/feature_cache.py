"""Whether a run can compute its backbone's features once, and not in every epoch."""

from visionrig.config.schema import Config
from visionrig.data.loading.feed import Feed
from visionrig.models.vit import VitModel
from visionrig.models.vit_classifier import VitClassifier
from visionrig.models.vit_decoder import DenseVit
from visionrig.system.console import log
from visionrig.tasks.frozen_vit import FeatureCache, why_features_vary
from visionrig.tasks.task import Task
from visionrig.tasks.vit_start import fit_first_head, have_an_upright


def build_feature_cache(config: Config, task: Task, feed: Feed) -> FeatureCache | None:
    model = task.model
    if not (isinstance(model, VitModel) and model.freeze is True and config.trainer.trains):
        return None
    if reason := _why_not(config, task) or why_features_vary(feed):
        log.info(f"features: the backbone runs in every step, because {reason}")
        return None
    return FeatureCache.of(model, feed, config.trainer.precision)


def _why_not(config: Config, task: Task) -> str | None:
    # A subclass may do anything with its images, so it does not inherit the promise.
    if not vars(type(task)).get("only_feeds_model") or getattr(task, "tile", None):
        return f"{type(task).__name__} needs the images themselves"
    for callback in config.callbacks.values():
        if not callback.is_stock or callback.target.endswith(".Unfreeze"):
            return f"{callback.key} may change it"
    return "the images grow" if config.trainer.progressive_sizes else None


def start_vit_head(config: Config, task: Task, feed: Feed, features: FeatureCache | None) -> None:
    """A head that an earlier run has trained for these classes is kept."""
    model = task.model
    if isinstance(model, DenseVit) and model.mirror:
        is_upright = have_an_upright(model.backbone.eval(), feed.as_learnt)
        model.is_upright.fill_(is_upright)
        how, top = ("left to right", "a top") if is_upright else ("both ways", "no top")
        log.info(f"head: its maps are mirrored {how}, as the images have {top}")
    needs_fit = task.traits.has_plain_head and not task.traits.learns_from_features
    if needs_fit and isinstance(model, VitClassifier) and not model.is_fitted:
        features = features or FeatureCache.of(model, feed, config.trainer.precision)
        fit_first_head(task, model.eval(), features.table)
