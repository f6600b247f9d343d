# @package _global_
# Counting by density maps made from points, scored by MAE and RMSE.
defaults:
  - override /aug: tiles
  - override /model: counter
  - override /optimizer: adam

loader: {batch_size: 4}
task:
  _target_: visionrig.tasks.Counting
  sigma: 4.0  # of the Gaussian on each point, in the model's pixels
  tile: ${oc.select:aug.eval.tiles.multiple,null}
  monitor: mae  # or rmse
