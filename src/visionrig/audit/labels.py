"""How doubtful each label is, by the predictions of models that have not seen its image."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from visionrig.console import progress_bar
from visionrig.data.subset import ranks_in_class
from visionrig.models.logistic import fit_head
from visionrig.randomness import Draws

_FOLDS, _ROUNDS, _DECAY = 5, 2, 0.01
_SURE = 0.9  # No class asks for more than this, however sure the model is of its own images.


@dataclass(frozen=True)
class Doubts:
    suggested: np.ndarray  # the likeliest class, which may be the label
    scores: np.ndarray  # from 0 to 1; above a half, another class is likelier than the label
    flagged: np.ndarray

    @classmethod
    def of(cls, chances: np.ndarray, labels: np.ndarray) -> "Doubts":
        """The most doubtful labels are flagged, as many as confident learning takes to be wrong.

        It counts an image if another class is at least as likely as it is, on average, in that class's own
        images (Northcutt et al., 2021).
        """
        places, others, suggested = np.arange(len(labels)), chances.copy(), chances.argmax(1)
        own, others[places, labels] = chances[places, labels], 0
        scores = (1 + others.max(1) - own) / 2
        sizes = np.bincount(labels, minlength=chances.shape[1])
        usual = (np.bincount(labels, own, len(sizes)) / sizes.clip(min=1)).clip(0.5, _SURE)
        count = np.count_nonzero((suggested != labels) & (chances.max(1) >= usual[suggested]))
        return cls(suggested, scores, np.isin(places, np.argsort(-scores, kind="stable")[:count]))


def doubts(features: Tensor, labels: np.ndarray, classes: int, groups: np.ndarray) -> Doubts:
    """By logistic regression over folds. A second round learns without the labels that the first has flagged.

    Images with one number in `groups` share a fold, or a copy would vouch for its own wrong label.
    """
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    folds = ((ranks_in_class(labels[first], Draws.of("audit"))[0] + labels[first]) % _FOLDS)[members]
    trusted, chances = np.ones(len(labels), bool), np.full((len(labels), classes), 1 / classes, np.float32)
    head, targets = nn.Linear(features.shape[1], classes), torch.from_numpy(labels)
    with progress_bar("Judging labels", _ROUNDS * _FOLDS) as advance:
        for _ in range(_ROUNDS):
            for fold in range(_FOLDS):
                if (learnt := trusted & (folds != fold)).any():
                    fit_head(head, features[learnt], targets[learnt], _DECAY)
                    chances[folds == fold] = head(features[folds == fold]).softmax(1).detach().numpy()
                advance(1)
            trusted = ~(found := Doubts.of(chances, labels)).flagged
    # A class whose images all lie in one fold is unknown to the model that judges them.
    judged = np.array([len(set(folds[labels == each])) > 1 for each in range(classes)])[labels]
    return Doubts(found.suggested, found.scores, found.flagged & judged)
