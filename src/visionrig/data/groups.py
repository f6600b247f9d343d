"""Groups of images, such as a patient's, that the user wants on one side of every split."""

import numpy as np

from visionrig.data.imageset import PARTS, ImageSet
from visionrig.errors import UserError, some
from visionrig.system.console import log


def rarest_labels(data: ImageSet) -> np.ndarray:
    """For each group in training, in order, the rarest class among its images. Splits stratify by that."""
    assert data.groups is not None
    labels, groups = data.labels[data.rows("train")], data.groups[data.rows("train")]
    order = np.lexsort((labels, np.bincount(labels)[labels], groups))
    return labels[order][np.unique(groups[order], return_index=True)[1]]


def check_groups(whole: ImageSet, split: ImageSet) -> None:
    """A split may not divide a group. If the set's own parts do, only the user can mend that."""
    if not whole.group_names or not (divided := _divided(whole, split)):
        return
    if new := divided - _divided(whole, whole):
        raise UserError(
            f"This split puts {len(new):,} groups of dataset.group_column into several parts: "
            f"{some(sorted(new), 5)}. Use split=holdout or split=kfold."
        )
    log.warning(
        f"The set's own parts share {len(divided):,} groups of dataset.group_column, which flatters the "
        f"scores: {some(sorted(divided), 5)}. Move each group's rows into one part."
    )


def _divided(whole: ImageSet, data: ImageSet) -> set[str]:
    assert whole.groups is not None
    counts = np.bincount(np.concatenate([np.unique(whole.groups[data.rows(part)]) for part in PARTS]))
    return {whole.group_names[each] for each in np.flatnonzero(counts > 1).tolist()}
