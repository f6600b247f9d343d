"""What a task can use of a config's data, so that nothing given to it is passed over in silence."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from visionrig.augment.mix import takes_labels
from visionrig.data.loading.feed import Feed
from visionrig.data.targets.kind import TASK_FOR
from visionrig.errors import UserError


@dataclass(frozen=True)
class Needs:
    targets: str | None = "labels"  # the kind of set that it learns from; None if any images do
    sets: str = ""  # a pattern for the names that it takes under `sets`
    views: str | tuple[str, ...] = ""  # likewise under `aug.views`, or the names of views that it always gets
    mixed_labels: bool = False  # whether its loss can follow MixUp and CutMix
    known_classes: bool = True  # whether other data that it scores must have the run's own classes

    def view_names(self, feed: Feed) -> list[str]:
        """Those that the config defines, and those that the task names without a wildcard."""
        named = [pattern for pattern in _as_tuple(self.views) if pattern.isidentifier()]
        return list(dict.fromkeys([*feed.train_views, *named]))

    def check(self, feed: Feed, task: str) -> None:
        if self.targets not in (None, feed.data.kind.name):
            found = feed.data.kind.name
            other = TASK_FOR.get(found)
            advice = f"For those, use task={other}." if other else "See: visionrig list task"
            raise UserError(f"{task} learns from {self.targets}, but the dataset has {found}. {advice}")
        views = [name for own in (feed, *feed.sets.values()) for name in own.train_views]
        for key, names, taken in (("sets", feed.sets, self.sets), ("aug.views", views, self.views)):
            patterns = _as_tuple(taken)
            for name in names:
                if not any(fnmatchcase(name, pattern) for pattern in patterns):
                    listed = " and ".join(f"{key}.{pattern}" for pattern in patterns)
                    takes = f"only {listed}" if patterns else f"no {key}"
                    raise UserError(f"{key}.{name} would have no effect: {task} takes {takes}.")
        for key, step in (item for pipeline in feed.pipelines for item in pipeline.after_norm.items()):
            if takes_labels(step) and not self.mixed_labels:
                raise UserError(f"{key} blends images and their labels, which {task} cannot learn from.")


def _as_tuple(patterns: str | tuple[str, ...]) -> tuple[str, ...]:
    return tuple(patterns.split() if isinstance(patterns, str) else patterns)
