"""Giving a task the metrics that the config has chosen, and settling the one that it monitors."""

from visionrig.checks.settings import SUPPLIED
from visionrig.config.checking import parameters
from visionrig.config.schema import Config
from visionrig.errors import UserError
from visionrig.metrics.classification import ClassMetric
from visionrig.metrics.metric import Metric, as_metric
from visionrig.metrics.multilabel import ForEachLabel
from visionrig.runs.scores import HIGHER_IS_BETTER
from visionrig.system.console import log
from visionrig.tasks import Reidentification, Task


def build_metrics(config: Config, task: Task, classes: int) -> dict[str, Metric]:
    metrics = {}
    for name, entry in config.metrics.items():
        context: dict[str, object] = {"num_classes": classes}
        if entry.component.target.startswith("torchmetrics."):
            context = {"task": "multiclass"} | context
            if task.compares_with == "label sets":
                context = {"task": "multilabel", "num_labels": classes}
            # Its classes take any keyword, only to refuse those that they do not name.
            context = {
                key: each for key, each in context.items() if key in parameters(entry.component.locate())
            }
        metrics[name] = metric = as_metric(
            entry.component.as_comparison(SUPPLIED["metrics"]).build(**context), name
        )
        directions = (entry, metric, entry.component.locate())
        said = (getattr(each, "higher_is_better", None) for each in directions)
        metric.higher_is_better = next((each for each in said if isinstance(each, bool)), None)
        scores_classes = task.compares_with in ("classes", None) and not isinstance(task, Reidentification)
        if isinstance(metric, ClassMetric) and task.compares_with == "label sets":
            metrics[name] = ForEachLabel(metric)
        elif isinstance(metric, ClassMetric) and not scores_classes:
            raise UserError(
                f"metrics.{name} scores guesses of classes, and {type(task).__name__} makes none."
            )
    return metrics


def settle_monitor(config: Config, task: Task) -> None:
    """A direction comes from the metric, from the task, or from our table of the tasks' own metrics."""
    wanted, own = config.task.monitor, getattr(task, "monitor", None)
    if wanted not in (None, own) and "monitor" not in config.task.constructor(config.metrics).arguments:
        task.monitor, task.higher_is_better = str(wanted), None
    if not isinstance(getattr(task, "monitor", None), str):
        raise UserError(
            f"{type(task).__name__} needs a `monitor`: the name of one of the metrics that it scores."
        )
    if task.monitor in task.chosen_metrics:
        task.higher_is_better = task.chosen_metrics[task.monitor].higher_is_better
        if task.higher_is_better is None:
            raise UserError(
                f"To monitor {task.monitor}, say which way is better: add "
                f"+metrics.{task.monitor}.higher_is_better=true, or false."
            )
    elif task.higher_is_better is None:
        task.higher_is_better = HIGHER_IS_BETTER.get(task.monitor, True)
        if task.monitor not in HIGHER_IS_BETTER:
            log.warning(
                f"Taking a higher val/{task.monitor} to be better, because {type(task).__name__} does not "
                "say. Set its higher_is_better to True or False."
            )
