from pathlib import Path

import numpy as np
import pytest
import samples
import scenes

from visionrig.data import readers
from visionrig.errors import UserError


@pytest.mark.parametrize(
    "text",
    [
        "3.5,4\n20,30\n",
        "\ufeffX;Y\r\n3,5;4\r\n\r\n20;30",
        'id,"y","x"\n1,4,3.5\n2,30,20\n',
        "3.5 4\n20  30",
        "sep=;\n3.5;4\n20;30",
    ],
)
def test_points_are_read_from_any_plain_table(text):
    samples.save_image(Path("set/images/a.jpg"))
    Path("set/points").mkdir()
    Path("set/points/a.csv").write_bytes(text.encode())
    assert readers.points("set").targets[0].points.tolist() == [[3.5, 4], [20, 30]]


def test_shanghaitechs_points_are_read_and_bad_ones_reported():
    scenes.write_crowds(Path("set"), "train", 5, seed=0)
    folder = Path("set/train_data/ground-truth")
    stated = scenes.scipy.io.loadmat(folder / "GT_IMG_2.mat")["image_info"][0][0][0][0]
    np.testing.assert_allclose(readers.points("set").targets[1].points, stated[0], rtol=1e-6)
    (folder / "GT_IMG_1.mat").unlink()
    (folder / "GT_IMG_2.mat").write_text("no matrix")
    (folder / "IMG_3.csv").write_text("1,2\n3,4,5")
    (folder / "IMG_4.csv").write_text("900,2")
    with pytest.raises(
        UserError, match=r"(?s)IMG_1.jpg: it has no p.*IMG_2.mat: .*IMG_3.csv: line 2.*IMG_4.csv: .*outside"
    ):
        readers.points("set")
