import torch
from torch import nn


class LeNet(nn.Sequential):
    """LeCun's network with ReLUs and max pooling, at the widths of Caffe's example: 20, 50 and 500."""

    def __init__(self, in_channels: int, image_size: tuple[int, int], num_classes: int) -> None:
        padding = 0 if min(image_size) >= 16 else 2
        super().__init__()
        for inputs, outputs in ((in_channels, 20), (20, 50)):
            self.extend(
                [nn.Conv2d(inputs, outputs, 5, padding=padding), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()]
            )
        if (spare := max(image_size) // 32) > 1:  # keeps the linear layer small on photos
            self.append(nn.AvgPool2d(spare, ceil_mode=True))
        features = self(torch.zeros(1, in_channels, *image_size)).numel()
        self.extend([nn.Flatten(), nn.Linear(features, 500), nn.ReLU(), nn.Linear(500, num_classes)])
