import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from running import refusal, result, setup_of

import visionrig
from visionrig.lifecycle.start import prepare_task

SMALL = [
    "dataset=clevr",
    "image_size=32",
    "model.relation_width=8",
    "model.question_width=8",
    "trainer.threads=1",
]


def test_the_vocabulary_is_the_training_questions_and_predict_needs_nothing_else(data_dir, capsys):
    shutil.copytree(data_dir / "CLEVR_v1.0", "set")
    file = Path("set/questions/CLEVR_val_questions.json")
    file.write_text(file.read_text().replace("How many", "How many shiny"))
    run = visionrig.run([*SMALL, "dataset.root=set", "trainer.max_steps=3", "loader.workers=0"])
    assert {"many", "shiny", "?"} & set(result(run.dir)["facts"]["vocabulary"]) == {"many"}
    questions = json.loads(file.read_text())["questions"]
    shutil.move("set/images/val", "images")
    shutil.rmtree("set")
    confidences, right = [], []
    for each in questions[1::5]:
        model = visionrig.load(run.dir, [f"task.question={each['question']}"])
        (row,) = model.predict(f"images/{each['image_filename']}")
        right.append(row["label"] == each["answer"])
        confidences.append(row["confidence"])
    assert run.metrics["test/top1_count"] == np.mean(right)
    assert len(set(confidences)) > 1
    assert "No training question had these words: shiny" in capsys.readouterr().out
    assert "task.question=" in refusal("predict", run.dir, "images")


def test_the_network_sums_over_pairs_of_objects_whatever_the_padding():
    setup = setup_of(*SMALL, "model.source=scenes")
    model = prepare_task(setup, fresh=True).model.eval()
    scene, words = torch.randn(1, 3, 18), torch.tensor([[4, 2, 5]])
    question = torch.nn.functional.layer_norm(model.reader(model.words(words))[1][0][0], [8])
    joint = torch.cat([model.first.weight, model.second.weight, model.asked.weight], dim=1)
    pairs = [torch.cat([one, other, question[0]]) for one, other in itertools.product(scene[0], repeat=2)]
    expected = model.answer(model.relate(torch.stack(pairs) @ joint.T + model.asked.bias).sum(0))
    padded = torch.nn.functional.pad(scene, (0, 0, 0, 2)), torch.nn.functional.pad(words, (0, 4))
    torch.testing.assert_close(model(*padded)[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("source", "looks"), [("pixels", True), ("none", False)])
def test_only_a_model_with_a_source_looks_at_the_image(source, looks):
    model = prepare_task(setup_of(*SMALL, f"model.source={source}"), fresh=True).model.eval()
    first, second = model(torch.randn(2, 3, 32, 32) * 9, torch.tensor([[3, 4]] * 2))
    assert torch.allclose(first, second, atol=1e-5) != looks
    # Training spares such a model the decoding, and gives it a single pixel.
    assert (
        torch.allclose(first, model(torch.zeros(1, 3, 1, 1), torch.tensor([[3, 4]]))[0], atol=1e-5) != looks
    )


def test_scenes_train_without_decoding_images(data_dir):
    config = [*SMALL, "model.source=scenes", "trainer.max_steps=2", "loader.workers=0"]
    setup = setup_of(*config)
    batch = next(prepare_task(setup, fresh=True).stream(setup.feed).batches(0, 1))
    assert (batch.images.shape[2:], batch.extras["scene"].shape[1:]) == ((1, 1), (5, 18))
    assert "scene descriptions" in refusal(
        "predict", visionrig.run(config).dir, data_dir / "CLEVR_v1.0/images/val"
    )
