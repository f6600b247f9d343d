# 6,000 + 1,000 images of Fashion-MNIST, shipped in the package.
_target_: visionrig.data.readers.fashion_mini
