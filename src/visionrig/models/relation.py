from itertools import pairwise
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from visionrig.errors import UserError
from visionrig.models.layers import conv, norm_relu
from visionrig.ranges import BelowOne, Widths


class RelationNetwork(nn.Module):
    """Looks at every pair of objects in the light of the question, and adds up what it sees (Santoro et al.).

    The objects are the cells of a convolutional map, or those of a scene's description. With no `source`,
    the map is of a blank image, which shows what the questions give away by themselves.
    """

    def __init__(
        self,
        in_channels: int,
        image_size: tuple[int, int],
        num_classes: int,
        facts: dict[str, Any],
        source: Literal["pixels", "scenes", "none"] = "pixels",
        widths: Widths = (24, 24, 24, 24),
        question_width: PositiveInt = 128,
        relation_width: PositiveInt = 256,
        relation_depth: PositiveInt = 4,
        dropout: BelowOne = 0.1,
    ) -> None:
        super().__init__()
        if "vocabulary" not in facts:
            raise UserError("A relation network answers questions: it needs task=vqa.")
        if source == "scenes" and not facts["scene_width"]:
            raise UserError("model.source=scenes needs the set's scenes/CLEVR_train_scenes.json.")
        self.source = source
        self.eye = nn.Sequential()
        width = relation_width
        self.shape = in_channels, *image_size
        for inputs, outputs in pairwise([in_channels, *widths] if source != "scenes" else []):
            self.eye.extend([conv(inputs, outputs, stride=2), *norm_relu(outputs)])
        self.words = nn.Embedding(len(facts["vocabulary"]), 32, padding_idx=0)
        self.reader = nn.LSTM(32, question_width, batch_first=True)
        # The first layer on (object, object, question) is the sum of three parts, each computed once.
        features = facts["scene_width"] if source == "scenes" else widths[-1] + 2
        self.first, self.second = (nn.Linear(features, width, bias=False) for _ in range(2))
        self.asked = nn.Linear(question_width, width)
        self.relate = nn.Sequential(nn.ReLU(inplace=True))
        for _ in range(relation_depth - 1):
            self.relate.extend([nn.Linear(width, width), nn.ReLU(inplace=True)])
        self.answer = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, num_classes),
        )

    def forward(self, seen: Tensor, words: Tensor) -> Tensor:
        """`seen` is [N, C, H, W] or [N, objects, features]; `words` is [N, L]. Both are padded with zeros."""
        if self.source == "none":
            seen = seen.new_zeros(len(seen), *self.shape)
        objects = seen if self.source == "scenes" else self._cells(seen)
        with torch.autocast(words.device.type, enabled=False):  # not every CPU has an LSTM in half precision
            states = self.reader(self.words(words))[0]
        # Normalised, or the question would at first be too faint beside the objects to be learnt from.
        last = states[torch.arange(len(words), device=words.device), (words > 0).sum(1) - 1]
        question = functional.layer_norm(last, states.shape[2:])
        left = self.first(objects) + self.asked(question)[:, None]
        pairs = self.relate(left[:, :, None] + self.second(objects)[:, None])
        if self.source == "scenes":
            real = objects.any(2)
            pairs = pairs * (real[:, :, None] & real[:, None])[..., None]
        return self.answer(pairs.sum((1, 2)).float())

    def _cells(self, images: Tensor) -> Tensor:
        """Each cell of the map, with its position."""
        cells = self.eye(images).permute(0, 2, 3, 1)
        axes = (torch.linspace(-1, 1, side, device=cells.device) for side in cells.shape[1:3])
        places = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).expand(len(cells), -1, -1, -1)
        return torch.cat([cells, places.to(cells.dtype)], dim=-1).flatten(1, 2)
