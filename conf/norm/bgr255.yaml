# Caffe's convention: BGR order, from 0 to 255, less the mean.
_target_: visionrig.augment.Normalize
mean: [102.9801, 115.9465, 122.7717]
std: 1.0
scale: 255
bgr: true
