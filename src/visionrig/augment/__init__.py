"""torchvision's transforms, run on whole batches with a separate draw for each image.

Batched operations take and return [N, H, W, C] tensors, which is channels-last memory as it lies.
They may change their input. No image's result depends on the others in its batch.
"""

from visionrig.augment.framing import Band, DetrResize, Letterbox, PadToMultiple
from visionrig.augment.geometry import AlternatingFlip
from visionrig.augment.mix import Cutout, RandomPatch
from visionrig.augment.mosaic import Mosaic
from visionrig.augment.normalize import Normalize
