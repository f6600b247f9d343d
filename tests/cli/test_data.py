import numpy as np
from PIL import Image
from running import cli


def test_a_row_has_the_original_different_draws_and_the_eval_view():
    cli("preview", "dataset=cifar10", "aug=reflect_jitter", "--out", "seen.png")
    sheet = np.asarray(Image.open("seen.png"))
    original, *draws, evaluated = (sheet[34:162, 6 + 134 * n : 134 + 134 * n].tobytes() for n in range(8))
    assert original == evaluated
    assert len({original, *draws}) == 7
