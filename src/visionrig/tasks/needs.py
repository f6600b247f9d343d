"""What a task can use of a config's data, so that nothing given to it is passed over in silence."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from visionrig.augment.mix import takes_labels
from visionrig.data.loading.feed import Feed
from visionrig.errors import UserError

# The option of `task` that is the usual one for each kind of target.
TASK_FOR = {
    "labels": "classification",
    "label sets": "multilabel",
    "numbers": "regression",
    "masks": "segmentation",
    "boxes": "detection",
    "points": "counting",
    "questions": "vqa",
    "no labels": "autoencoder",
}


@dataclass(frozen=True)
class Needs:
    targets: str | None = "labels"  # the kind of set that it learns from; None if any images do
    sets: str = ""  # a pattern for the names that it takes under `sets`
    views: str = ""  # likewise, under `aug.views`
    mixed_labels: bool = False  # whether its loss can follow MixUp and CutMix
    known_classes: bool = True  # whether other data that it scores must have the run's own classes

    def check(self, feed: Feed, task: str) -> None:
        if self.targets not in (None, feed.data.kind.name):
            found = feed.data.kind.name
            advice = (
                f"For those, use task={TASK_FOR[found]}." if found in TASK_FOR else "See: visionrig list task"
            )
            raise UserError(f"{task} learns from {self.targets}, but the dataset has {found}. {advice}")
        views = [name for own in (feed, *feed.sets.values()) for name in own.train_views]
        for key, names, pattern in (("sets", feed.sets, self.sets), ("aug.views", views, self.views)):
            for name in names:
                if not fnmatchcase(name, pattern):
                    takes = f"only {key}.{pattern}" if pattern else f"no {key}"
                    raise UserError(f"{key}.{name} would have no effect: {task} takes {takes}.")
        for key, step in (item for pipeline in feed.pipelines for item in pipeline.after_norm.items()):
            if takes_labels(step) and not self.mixed_labels:
                raise UserError(f"{key} blends images and their labels, which {task} cannot learn from.")
