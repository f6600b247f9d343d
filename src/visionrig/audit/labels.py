"""How doubtful each label is, by the predictions of models that have not seen its image."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from visionrig.data.subset import ranks_in_class
from visionrig.models.logistic import fit_head
from visionrig.randomness import Draws
from visionrig.system.console import progress_bar

_FOLDS, _ROUNDS = 5, 2
_SURE = 0.9  # No class asks for more than this, however sure the model is of its own images.


@dataclass(frozen=True)
class Doubts:
    suggested: np.ndarray  # the likeliest class, which may be the label
    scores: np.ndarray  # 1 − the probability of the label
    flagged: np.ndarray
    agreement: float  # the share of images whose likeliest class is their label

    @classmethod
    def of(cls, chances: np.ndarray, labels: np.ndarray) -> "Doubts":
        """The most doubtful labels are flagged, as many as confident learning takes to be wrong.

        It is sure of an image if a class is at least as likely as it is, on average, in that class's own
        images. The share of wrong labels among those is taken to hold for all (Northcutt et al., 2021).
        """
        own, suggested = chances[np.arange(len(labels)), labels], chances.argmax(1)
        sizes = np.bincount(labels, minlength=chances.shape[1])
        usual = (np.bincount(labels, own, len(sizes)) / sizes.clip(min=1)).clip(max=_SURE)
        sure = chances.max(1) >= usual[suggested]
        count = round(len(labels) * np.count_nonzero(sure & (suggested != labels)) / max(1, sure.sum()))
        flagged = np.isin(np.arange(len(labels)), np.argsort(own, kind="stable")[:count])
        return cls(suggested, 1 - own, flagged & (suggested != labels), float(np.mean(suggested == labels)))


def doubts(features: Tensor, labels: np.ndarray, classes: int, groups: np.ndarray) -> Doubts:
    """By logistic regression over folds. A second round learns only from labels that the first agrees with.

    Images with one number in `groups` share a fold, or a copy would vouch for its own wrong label.
    """
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    folds = ((ranks_in_class(labels[first], Draws.of("audit"))[0] + labels[first]) % _FOLDS)[members]
    trusted, chances = np.ones(len(labels), bool), np.full((len(labels), classes), 1 / classes, np.float32)
    head, targets = nn.Linear(features.shape[1], classes), torch.from_numpy(labels)
    features = nn.functional.normalize(features)
    with progress_bar("Judging labels", _ROUNDS * _FOLDS) as advance:
        for _ in range(_ROUNDS):
            for fold in range(_FOLDS):
                # A class that has no trusted image outside this fold is learnt from its other images.
                is_taught = np.isin(labels, labels[trusted & (folds != fold)])
                if (learnt := (trusted | ~is_taught) & (folds != fold)).any():
                    # A strong decay keeps wrong labels from being learnt. The weights shield rare classes.
                    weights = 1 / targets[learnt].bincount(minlength=classes).clamp(min=1)
                    fit_head(head, features[learnt], targets[learnt], 1 / classes, class_weights=weights)
                    chances[folds == fold] = head(features[folds == fold]).softmax(1).detach().numpy()
                advance(1)
            trusted = chances.argmax(1) == labels
    found = Doubts.of(chances, labels)
    # A class whose images all lie in one fold is unknown to the model that judges them.
    judged = np.array([len(set(folds[labels == each])) > 1 for each in range(classes)])[labels]
    return replace(found, flagged=found.flagged & judged)
