import pytest

from visionrig.data.targets.poses import Skeleton, numbered_points
from visionrig.data.targets.sides import opposites


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("nose,left_eye,right_eye", [0, 2, 1]),
        ("Left Door,hood,right-door", [2, 1, 0]),
        ("leftEye,rightEye,lefthand,righthand", [1, 0, 3, 2]),
        ("LEFT_1,LEFT_2,RIGHT_2,RIGHT_1", [3, 2, 1, 0]),
        ("copyright,upright piano,cleft,Bright", [0, 1, 2, 3]),
        ("L,R,letter L,letter R", [0, 1, 2, 3]),
        ("猫,犬,+,-", [0, 1, 2, 3]),
        ("frontleft,hood,frontright", [2, 1, 0]),
        ("turn left,stop", None),
    ],
)
def test_a_mirror_swaps_the_classes_that_have_sides(names, expected):
    assert opposites(names.split(",")) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Neck", "LShoulder", "RShoulder", "l_hip", "r_hip", "Ear.L", "Ear.R"], [0, 2, 1, 4, 3, 6, 5]),
        (["left_eye", "right_eye", "lhip", "rhip", "lip", "root"], [1, 0, 3, 2, 4, 5]),
        (numbered_points(4), None),
        (["left_eye", "right_eye", "left_ear"], None),
    ],
)
def test_keypoints_are_paired_by_their_names_or_not_at_all(names, expected):
    assert Skeleton.named(names).opposites == expected
