"""The docs' files are written out, and their `console` and `python` blocks run, on small data."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import samples
from running import OFFLINE, SHORTER_RECIPES, cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:`([\w/.]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
SHORTER = ["trainer.max_steps=2", "trainer.threads=1", "dataset.max_images=200", "loader.workers=0"]
# For the commands that have these words: what the small data, or a machine without a network, calls for.
FITTED = {
    "model=timm|experiment=finetune": [*OFFLINE, "model.freeze=false", "image_size=64"],
    "dataset=coco": [*OFFLINE, "image_size=64"],
    "instances_train2017": ["dataset.train=annotations/instances_train.json", "dataset.max_images=8"],
    "task=continual": ["trainer.max_steps=5"],
    "task=reid": ["dataset=cifar10", "split.test_size=null"],
    **{f"experiment={name}\\b": overrides for name, overrides in SHORTER_RECIPES.items()},
}


def run_command(line, one_seed):
    words = shlex.split(line.removeprefix("$ ").replace("python train.py", "visionrig train"), comments=True)
    assert words[0] == "visionrig"
    if words[1] == "train":
        words += SHORTER + [
            each for pattern in FITTED if re.search(pattern, line) for each in FITTED[pattern]
        ]
        words += ["seed=0"] * one_seed
    cli(*words[1:])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_what_a_page_shows_runs(page, tmp_path, data_dir, capsys):
    samples.class_folders(tmp_path / "photos", ["cat", "dog"], each=8, photos=True)
    samples.class_folders(tmp_path / "more_photos", ["dog"], photos=True, seed=1)
    samples.write_masks(tmp_path / "set/images", tmp_path / "set/masks", count=12)
    Path("scenes").mkdir()
    sets = {
        "scenes/digits": "coco",
        "scenes/crowds": "ShanghaiTech",
        "scenes/shapes": "CLEVR_v1.0",
        "coco_tiny": "coco",
    }
    for name, folder in sets.items():
        Path(name).symlink_to(data_dir / folder)
    for file, language, text in BLOCK.findall(page.read_text()):
        if file:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "console":
            for line in text.splitlines():
                run_command(line, one_seed=page.name != "sweeps.md")
                assert capsys.readouterr().out


def test_the_option_reference_is_current():
    written = runpy.run_path(ROOT / "scripts/write_options.py")["page"]()
    assert (ROOT / "docs/options.md").read_text() == written, "run: python scripts/write_options.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
