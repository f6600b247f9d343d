"""All that an exported file computes, as one module. The names of its outputs say what they mean."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from visionrig.build.steps import build_stages, build_steps
from visionrig.errors import UserError
from visionrig.inference.ensemble import Member
from visionrig.inference.exporting.framing import Frame, Framing, Step, describe_step
from visionrig.models.averaging import fuse_boxes, mean, mean_of_softmaxes
from visionrig.models.layers import Normalizing

Named = dict[str, Tensor]


class Network(Normalizing):
    """One run's model, from floats between 0 and 1."""

    def __init__(self, member: Member) -> None:
        super().__init__(member.preprocessing.normalize)
        self.model, names = member.task.exported()
        self.names = [names] if isinstance(names, str) else list(names)
        self.shape = member.preprocessing.eval_shape
        self.steps = _list_steps(member)
        for parameter in self.parameters():
            parameter.data = parameter.data.contiguous()

    def forward(self, images: Tensor) -> Named:  # type: ignore[override]
        outputs = self.model(super().forward(images))
        return dict(zip(self.names, [outputs] if isinstance(outputs, Tensor) else outputs, strict=True))


class Graph(nn.Module):
    def __init__(self, members: Sequence[Member], joint: Any, with_preprocessing: bool) -> None:
        super().__init__()
        networks = []
        for member in members:
            with member.run.importer.active():
                networks.append(Network(member))
        self.networks: Any = nn.ModuleList(networks)
        self.notes = joint.export_notes()
        self.framings = list(map(_build_framing, members, networks)) if with_preprocessing else []
        if any(own.shape[0] != self.first.shape[0] for own in networks):
            raise UserError("The runs take different channels, so they cannot be one file.")
        is_alike = all((own.shape, own.steps) == (self.first.shape, self.first.steps) for own in networks)
        if not (self.framings or is_alike):
            raise UserError(
                "The runs resize their images differently, so one file needs --with-preprocessing."
            )

    @property
    def first(self) -> Any:
        return self.networks[0]

    def forward(self, images: Tensor) -> Named:
        if not self.framings:
            return self._average([network(images) for network in self.networks])
        members = []
        for network, framing in zip(self.networks, self.framings, strict=True):
            pixels, frame = framing(images)
            members.append(map_to_original(network(pixels), frame))
        return finalize(self._average(members))

    def _average(self, members: Sequence[Named]) -> Named:
        if len(members) == 1:
            return members[0]
        outputs = {name: [own[name] for own in members] for name in members[0]}
        if "boxes" not in outputs:
            return {
                name: (mean_of_softmaxes if name == "logits" else mean)(own) for name, own in outputs.items()
            }
        boxes, leaders = fuse_boxes(outputs.pop("boxes"), self.notes["confidence"], self.notes["nms"])
        return {"boxes": boxes} | {name: torch.cat(own)[leaders] for name, own in outputs.items()}


def map_to_original(outputs: Named, frame: Frame) -> Named:
    """Whatever has a place, moved from the model's input to the original image."""
    if "density" in outputs:
        height, width = outputs["density"].shape[2:]
        is_image = frame.covers(0, height)[:, None] & frame.covers(1, width)
        return {"count": (outputs["density"] * is_image).sum((1, 2, 3)).clamp(min=0)}
    if "logits" in outputs and outputs["logits"].ndim == 4:
        return {"logits": frame.planes_back(outputs["logits"])}
    if "boxes" not in outputs:
        return outputs
    rows = outputs["boxes"]
    starts, ends = frame.points_back(rows[:, :2]), frame.points_back(rows[:, 2:4])
    moved = {"boxes": torch.cat([starts, ends, rows[:, 4:]], dim=1)}
    if "masks" in outputs:
        moved["masks"] = frame.planes_back(outputs["masks"].float()) > 0.5
    if "keypoints" in outputs:
        points = outputs["keypoints"]
        moved["keypoints"] = torch.cat([frame.points_back(points[..., :2]), points[..., 2:]], dim=2)
    is_in_image = (ends[:, 0] > starts[:, 0]) & (ends[:, 1] > starts[:, 1])
    return {name: values[is_in_image] for name, values in moved.items()}


def finalize(outputs: Named) -> Named:
    if "logits" not in outputs:
        return outputs
    logits = outputs["logits"]
    return {"probabilities": logits.softmax(1)} if logits.ndim == 2 else {"mask": logits.argmax(1).byte()}


def _list_steps(member: Member) -> list[Step]:
    """Those that come before the model, for an image of any size."""
    aug = member.preprocessing.config_for(None).aug
    if len(aug.view_names("eval")) > 1:
        raise UserError("A run that is evaluated on several views cannot be exported. Use visionrig.load.")
    stages = build_stages(aug, "eval")
    if on_floats := [*stages.before_norm, *stages.after_norm]:
        raise UserError(
            f"An exported model would lack {on_floats[0]}, which works on floats. Use visionrig.load."
        )
    built = build_steps(aug, "eval")
    steps: list[Step] = []
    for step in aug.steps("eval"):
        if step.key in built:
            steps.append({"step": step.target, **step.arguments})
        else:
            steps += [describe_step(part) for key, part in built.items() if key.startswith(f"{step.key}.")]
    return steps


def _build_framing(member: Member, network: Network) -> Framing:
    config = member.preprocessing.config
    try:
        if config.tile_scale:
            raise UserError("it takes its images in tiles")
        if config.dataset.value_range:
            raise UserError("its images are no bytes")
        return Framing(network.steps)
    except UserError as error:
        raise UserError(f"{member.run.folder.path} cannot have --with-preprocessing: {error}.") from None
