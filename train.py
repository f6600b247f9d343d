"""Train from the checkout: `python train.py dataset=cifar100 aug=pad_crop`."""

import sys

from visionrig.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
