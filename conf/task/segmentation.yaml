# @package _global_
# A class for each pixel: cross-entropy and Dice, scored by mIoU.
defaults:
  - override /aug: paired_crop_unmirrored
  - override /model: unet
  - override /optimizer: adamw

loader: {batch_size: 8}
task:
  _target_: visionrig.tasks.Segmentation
  cross_entropy: 1.0  # the two losses' weights
  dice: 1.0
  mask_size: null  # the size at which the loss compares masks, if not the images'
  tile: ${oc.select:aug.eval.tiles.multiple,null}
  monitor: miou  # or pixel_accuracy, loss
  tta: none  # flip is reported as miou_tta, beside miou, and used by predict and export
  coarse_loss: false  # true compares at the size of the model's own maps, which is quicker
  balance: 0.0  # a class's weight in the cross-entropy is its share of the batch's pixels to minus this power
