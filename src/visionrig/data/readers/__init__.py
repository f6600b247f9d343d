"""One function for each layout that data comes in. Each returns an `ImageSet`.

These names are the `_target_`s of `conf/dataset`, and each function's arguments are its settings.
"""

from visionrig.data.readers.annotated.coco import coco, coco_masks
from visionrig.data.readers.annotated.masks import instance_masks, masks
from visionrig.data.readers.annotated.points import points
from visionrig.data.readers.annotated.voc import voc
from visionrig.data.readers.annotated.yolo import yolo
from visionrig.data.readers.labelled.arrays import arrays
from visionrig.data.readers.labelled.folder import folder, unlabelled
from visionrig.data.readers.labelled.huggingface import huggingface
from visionrig.data.readers.labelled.lists import lists
from visionrig.data.readers.labelled.webdataset import webdataset
from visionrig.data.readers.own.datasets import dataset
from visionrig.data.readers.published.clevr import clevr
from visionrig.data.readers.published.photos import imageclef, market1501, office
from visionrig.data.readers.published.small_images import (
    cifar10,
    cifar100,
    fashion_mini,
    fashion_mnist,
    mnist,
    stl10,
    svhn,
    usps,
)
