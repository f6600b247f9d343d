"""The teacher that `task.teacher` names: an earlier run, or a pretrained timm model."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from visionrig.augment import Normalize
from visionrig.build.preprocessing import Shape
from visionrig.build.untrained import outputs_for
from visionrig.config.paths import is_folder_name
from visionrig.config.stored import read_config
from visionrig.data.loading.feed import Feed
from visionrig.errors import UserError, indented, some
from visionrig.lifecycle.stored_run import StoredRun
from visionrig.lifecycle.trust import foreign_code
from visionrig.models import TimmModel
from visionrig.models.head import head_of
from visionrig.randomness import forked_rng, seed_globals
from visionrig.runs.checkpoints import weights_sha256
from visionrig.runs.folder import RunFolder
from visionrig.system.console import log
from visionrig.tasks import Classification, Distillation
from visionrig.tasks.teacher import Conversion, Teacher


def build_teacher(task: Distillation, feed: Feed) -> Teacher:
    try:
        with forked_rng():
            seed_globals(0)  # A new head's first weights are part of the teacher's digest.
            if is_folder_name(task.teacher_name):
                return _from_run(task.teacher_name, task.trust_code, feed)
            return _from_timm(task.teacher_name, feed)
    except UserError as error:
        raise UserError(f"task.teacher: {error}") from None


def _from_run(path: str, trust_code: bool, feed: Feed) -> Teacher:
    if not (folder := RunFolder.open(path)).is_completed:
        raise UserError(f"The run in {path} is not finished. Resume it first.")
    if not trust_code and (foreign := foreign_code(read_config(folder))):
        raise UserError(
            f"The run in {path} names code of its own. If you trust it, add task.trust_code=true."
            + indented(foreign)
        )
    run, known = StoredRun.open(path, trust_code), folder.result().output_classes
    with run.importer.active():
        task = run.task(torch.device("cpu"))
        preprocessing = run.preprocessing(task.predicts_on)
        normalize, interpolation = preprocessing.normalize, preprocessing.config.interpolation
    if not isinstance(task, Classification):
        raise UserError(f"A teacher must be a classifier, and {path} is a {type(task).__name__} run.")
    if unknown := [name for name in feed.data.classes if name not in known]:
        raise UserError(
            f"The run in {path} does not know the classes {some(unknown, 5)}. It has {some(known, 5)}."
        )
    provenance = folder.provenance()
    is_split_otherwise = provenance.environment.data != feed.fingerprint
    if provenance.unsplit_data == feed.unsplit_fingerprint and is_split_otherwise:
        log.warning(
            "The teacher was trained on other images of this set. If some of those are scored here, they "
            "flatter the student. Give both runs the same split."
        )
    model = nn.Sequential(task.answering, _Chosen([known.index(name) for name in feed.data.classes]))
    return _teacher(model, feed, normalize, preprocessing.eval_shape, interpolation)


def _from_timm(name: str, feed: Feed) -> Teacher:
    """It keeps its head if the classes are named by WordNet ids. Otherwise a new one is fitted."""
    expected, classes = TimmModel.preprocessing(name), feed.data.classes
    assert expected and expected.image_size
    outputs = [each for each in outputs_for(classes, TimmModel.wordnet_ids(name) or ()) if each is not None]
    keeps_head, (height, width) = (
        len(set(outputs)) == len(classes),
        np.resize(expected.image_size, 2).tolist(),
    )
    model = TimmModel(
        expected.channels, (height, width), len(classes), name, kept_outputs=outputs if keeps_head else None
    )
    has_two_heads = hasattr(model.net, "head_dist")
    if has_two_heads or not (keeps_head or isinstance(head_of(model), nn.Linear)):
        raise UserError(f"{name} does not end in one linear layer. Fine-tune it first, and name that run.")
    log.info(
        f"teacher: {name}, with {'its own head' if keeps_head else 'a head fitted to the training images'}"
    )
    shape = expected.channels, height, width
    return _teacher(
        model, feed, Normalize(**expected.norm), shape, str(expected.interpolation), not keeps_head
    )


def _teacher(
    model: nn.Module,
    feed: Feed,
    normalize: Normalize,
    shape: Shape,
    interpolation: str,
    needs_head: bool = False,
) -> Teacher:
    network = nn.Sequential(Conversion(feed.train_pipeline.normalize, normalize, shape, interpolation), model)
    return Teacher(network, min(shape[1:]), bytes.fromhex(weights_sha256(network.state_dict())), needs_head)


class _Chosen(nn.Module):
    def __init__(self, outputs: Sequence[int]) -> None:
        super().__init__()
        self.outputs = nn.Buffer(torch.tensor(outputs))

    def forward(self, logits: Tensor) -> Tensor:
        return logits.index_select(1, self.outputs)
