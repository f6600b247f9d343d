import json
import shutil

import numpy as np
import pytest
from running import edit_json, setup_of

from visionrig.data import readers
from visionrig.errors import UserError


def test_clevrs_questions_keep_their_images_and_scenes_through_a_split(data_dir):
    data = setup_of("dataset=clevr").feed.data
    names = [{data.name(row) for row in data.rows(part)} for part in ("train", "val", "test")]
    assert (list(map(len, names)), len(set.union(*names))) == ([18, 2, 5], 25)
    asked = json.loads((data_dir / "CLEVR_v1.0/questions/CLEVR_train_questions.json").read_text())[
        "questions"
    ][37]
    assert data.caption(37) == f"{asked['question']} {asked['answer']}"
    assert data.name(37) == f"images/train/{asked['image_filename']}"
    kinds = ["exist", "count", "query_attribute", "compare_integer", "compare_attribute"]
    assert data.extras["kind"][:5].tolist() == kinds
    things = json.loads((data_dir / "CLEVR_v1.0/scenes/CLEVR_train_scenes.json").read_text())["scenes"][7][
        "objects"
    ]
    (scene,) = data.extras["scene"][np.array([37])]
    assert scene[:, 3:].sum(1).tolist() == [4] * len(things) + [0] * (5 - len(things))
    np.testing.assert_allclose(scene[0, :3] * 3, things[0]["3d_coords"], rtol=1e-6)


def test_a_malformed_question_is_reported(data_dir):
    shutil.copytree(data_dir / "CLEVR_v1.0", "set")
    edit_json("set/questions/CLEVR_val_questions.json", lambda content: content["questions"][3].pop("answer"))
    with pytest.raises(UserError, match=r"CLEVR_val_questions.json: question 3 needs"):
        readers.clevr("set")
