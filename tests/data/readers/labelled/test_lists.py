import json
import sys
import time
from pathlib import Path

import pandas
import pydicom
import pytest
import samples
from PIL import Image
from running import TINY, cli, result, setup_of

import visionrig
from visionrig import UserError
from visionrig.data.readers import lists
from visionrig.data.stores.shrunk import with_short_side
from visionrig.data.tables.formats import read_table

PATHS, LABELS = ["img/a b.png", "img/café.png", "img/c.png"], ["1", "2", "big cat"]
CLEAN = "path,label\nimg/a b.png,1\nimg/café.png,2\nimg/c.png,big cat\n"
BODY = CLEAN.partition("\n")[2]


@pytest.fixture
def read(tmp_path):
    for seed, path in enumerate(PATHS):
        samples.save_image(tmp_path / path, seed=seed)

    def read(content, **options):
        (tmp_path / "train.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        data = lists(str(tmp_path), **options)
        return list(data.names), [data.classes[label] for label in data.labels]

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        BODY,
        BODY.replace(",", " "),
        BODY.replace(",", "\t"),
        BODY.replace(",", ";"),
        CLEAN.replace(",", "  "),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("é", "e\u0301").replace("big cat", "big\u00a0cat"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("\n", ";;\n;;;\n"),
        CLEAN.replace("\n", "\n\n").replace("/", "\\"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",1", ",1.0"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My photos\n\nFile Name,CLASS\n" + BODY,
        "# made by a script\n" + BODY.replace(",", " "),
        ',"Label","Path"\n0,"1","img/a b.png"\n1,"2","img/café.png"\n2,"big cat","img/c.png"',
        CLEAN.replace("path,label", "what,which"),
        CLEAN.replace("img/", "C:\\Users\\me\\elsewhere\\"),
        CLEAN.replace("img/", "/data/upload/3/0a1b2c3d-"),
        CLEAN.replace("c.png", "C.PNG"),
        "id,species\na b,1\ncafé,2\nc,big cat",
        "My photos\n\nspecies;Foto\n1;a b\n2;café\nbig cat;c",
        "a b,1\ncafé,2\nc,big cat",
        "note,path,label\n#N/A,img/a b.png,1\n#2,img/café.png,2\n,img/c.png,big cat",
        'path,label,note\nimg/a b.png,1,"two\nlines, or so"\nimg/café.png,2,\nimg/c.png,big cat,5" wide',
    ],
    ids=range(29),
)
def test_a_list_as_people_save_it_reads_as_the_clean_one(read, content):
    assert read(content) == (PATHS, LABELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no images"),
        (CLEAN + "img/c.png,\n", "line 5: expected a path and a label"),
        (CLEAN + "img/c.png,1\n", "more than one label"),
        (CLEAN + "img/d.png,1\n", r"d\.png: No such file"),
        (CLEAN.replace(",2", ",Big Cat"), "differ only in case"),
        (CLEAN.replace("big cat", "big,cat"), "line 4: cannot tell"),
        (CLEAN.replace("img/", "img/no "), "None of the images"),
        (CLEAN + "#N/A,1\n", "#N/A: No such file"),
        (CLEAN.replace(",2", ",#N/A"), "line 3: expected a label in the column 'label', but found '#N/A'"),
        (
            'path,label,note\nimg/a b.png,1,"blurry\nimg/café.png,2,\nimg/c.png,1,',
            "line 2: a cell opens a quote",
        ),
        ('id,label,note\na b,1,\ncafé,2,"blurry\nc,1,"dark\n', "line 3: a cell opens a quote"),
        (
            'path,label,note\nimg/a b.png,1,"big\nimg/café.png,2,\nimg/c.png,1,5"',
            "line 2: a cell opens a quote",
        ),
        ("path,colour,kind\nimg/c.png,red,cat", "dataset.label_column=…, from: colour, kind"),
        (b"PK\x03\x04\x00\x00\x81\x8d", "not a text file"),
    ],
)
def test_a_list_that_is_unclear_is_refused_with_the_cause(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_each_part_has_its_own_list(read, tmp_path):
    (tmp_path / "held.txt").write_text("img/c.png big cat\n")
    read(CLEAN)
    assert lists(train="train.csv", test="held.txt").counts == {"train": 3, "val": 0, "test": 1}


def test_two_lists_over_one_folder_each_keep_their_decoded_images(monkeypatch):
    files = sorted(samples.class_folders(Path("photos"), each=4, photos=True).rglob("*.jpg"))
    for name, chosen in (("all.txt", files), ("half.txt", files[::2])):
        Path(name).write_text("".join(f"{file} {file.parent.name}\n" for file in chosen))

    def counts():
        return [len(with_short_side(lists(".", name), 16).labels) for name in ("all.txt", "half.txt")]

    first = counts()
    monkeypatch.setattr("visionrig.data.stores.cache.in_threads", lambda *_: pytest.fail("decoded again"))
    assert counts() == first == [12, 6]


def photos(folder, *names, suffix="png"):
    for name in names:
        samples.save_image(Path(folder, f"{name}.{suffix}"), seed=list(f"{folder}{name}".encode()))


def labels_of(data):
    return {data.name(row): data.caption(row) for row in range(len(data.labels))}


@pytest.mark.parametrize("ids", [("007", "008"), ("7", "8"), ("7.0", "8.0")])
def test_ids_without_a_suffix_or_a_folder_are_found_in_their_parts_folder(ids):
    photos("train", "007", "008")
    photos("test", "007")
    Path("train.csv").write_text(f"id,label\n{ids[0]},cat\n{ids[1]},dog")
    Path("test.csv").write_text(f"id,label\n{ids[0]},dog")
    assert labels_of(lists(".")) == {"train/007.png": "cat", "train/008.png": "dog", "test/007.png": "dog"}


def test_a_name_is_never_given_to_another_image():
    photos("cat", "1")
    photos("dog", "1", "2")
    Path("train.csv").write_text("path,label\ncat/1.png,cat\ncat/2.png,cat")
    with pytest.raises(UserError, match=r"cat/2.png: No such file"):
        lists(".")
    Path("train.csv").write_text("id,label\n1,cat\n2,dog")
    with pytest.raises(UserError, match="'1', which fits several files"):
        lists(".")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "jsonl", "tsv"])
def test_each_kind_of_file_gives_the_same_set(suffix):
    photos("images", "001", "002", "003")
    table = pandas.DataFrame(
        {"n": [1, 2, 3], "grade": [2.0, 10.0, 2.0], "seen": pandas.Timestamp(2024, 1, 2)}
    )
    writers = {
        "xlsx": lambda file: table.to_excel(file, startrow=2, index=False),
        "parquet": table.to_parquet,
        "jsonl": lambda file: table.to_json(file, orient="records", lines=True, date_format="iso"),
        "tsv": lambda file: table.to_csv(file, sep="\t"),
    }
    writers[suffix](f"train.{suffix}")
    data = lists(".", path_column="n", label_column="Grade")
    assert labels_of(data) == {"images/001.png": "2", "images/002.png": "10", "images/003.png": "2"}
    assert data.classes == ["2", "10"]


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "jsonl"])
def test_a_damaged_file_of_any_kind_is_named(suffix):
    Path(f"train.{suffix}").write_text("version https://git-lfs")
    with pytest.raises(UserError, match=f"train.{suffix}"):
        lists(".")


@pytest.mark.parametrize(
    ("heading", "cells", "counts"),
    [
        ("split", "Train validation TEST train", (2, 1, 1)),
        ("is_valid", "False True False False", (3, 1, 0)),
        ("is_train", "1 1 1 0", (3, 0, 1)),
    ],
)
def test_a_column_names_the_part(heading, cells, counts, printed):
    photos(".", *"abcd")
    rows = (f"{name}.png,cat,{cell}" for name, cell in zip("abcd", cells.split(), strict=True))
    Path("train.csv").write_text("\n".join([f"path,label,{heading}", *rows]))
    assert tuple(lists(".", part_column=heading).counts.values()) == counts
    assert tuple(lists(".").counts.values()) == counts
    assert f"the column '{heading}' gives the parts" in printed()
    assert lists(".", part_column=False).counts["train"] == 4
    with pytest.raises(UserError, match="line 2: expected train, val or test"):
        lists(".", part_column="label", label_column=heading)


@pytest.mark.parametrize("test", ["id,label\nc,-1\nd,-1", "id,label\nc,\nd,", "id\nc\nd", "c.png\nd.png"])
def test_a_test_table_without_labels_is_an_unlabelled_part(test):
    photos(".", *"abcd")
    Path("train.csv").write_text("id,label\na,cat\nb,dog")
    Path("test.csv").write_text(test)
    data = lists(".")
    assert (data.classes, data.counts["test"]) == (["cat", "dog"], 0)
    assert list(map(data.name, data.rows("unlabelled"))) == ["c.png", "d.png"]


def test_the_scans_in_a_table_are_grouped_by_patient_as_those_in_folders_are():
    """A split is stratified only over groups that have names."""
    scan = pydicom.dcmread(Path(pydicom.__file__).parent / "data/test_files/CT_small.dcm")
    for number in range(3):
        scan.PatientID = str(number // 2)
        scan.save_as(f"{number}.dcm")
    Path("train.csv").write_text("path,label\n0.dcm,ill\n1.dcm,ill\n2.dcm,well")
    data = lists(".", value_range="auto")
    assert data.groups.tolist() == [0, 0, 1]
    assert data.group_names == ["the patient of 0.dcm", "the patient of 2.dcm"]


def test_minus_one_is_a_class_if_training_has_it():
    photos(".", *"abc")
    Path("train.csv").write_text("id,label\na,-1\nb,1")
    Path("test.csv").write_text("id,label\nc,-1")
    assert lists(".").counts["test"] == 1


def test_the_label_is_the_column_that_the_test_table_lacks():
    photos(".", *"abc")
    Path("train.csv").write_text("id,width,species\na,3,cat\nb,4,dog")
    Path("test.csv").write_text("id,width\nc,5")
    assert lists(".").classes == ["cat", "dog"]


def test_rows_without_a_label_can_be_skipped(printed):
    photos(".", *"abc")
    Path("train.csv").write_text("id,label\na,cat\nb,\nc,dog")
    assert labels_of(lists(".", skip_unreadable=True)) == {"a.png": "cat", "c.png": "dog"}
    assert "Skipping 1 rows that have no label" in printed()


@pytest.mark.parametrize(
    "table",
    [
        "id,label\na,dent\nb,dent rust\nc,rust dent\nd,",
        "id,label\na,dent\nb,dent|rust\nc,rust | dent\nd,",
        'id,label\na,dent\nb,"dent, rust"\nc,"rust,dent"\nd,',
        """id,tags\na,['dent']\nb,"['dent', 'rust']"\nc,['rust' 'dent']\nd,[]""",
        'id,choice\na,dent\nb,"{""choices"": [""dent"", ""rust""]}"\nc,"[""rust"",""dent""]"\nd,',
        "id,label\na,dent\nb,dent\nb,rust\nc,rust\nc,dent\nd,",
        "filename, dent, rust\na.png, 1, 0\nb.png, 1, 1\nc.png, 1.0, 1\nd.png, 0, 0",
        "id,dent,note,rust\na,1.0e+00,x y,0\nb,1,x y,1\nc,1,z,1\nd,0.0e+00,,0",
        "id;dent;rust\na;x;\nb;x;x\nc;x;x\nd;;",
        "id,dent,rust\na,TRUE,FALSE\nb,TRUE,TRUE\nc,TRUE,TRUE\nd,FALSE,FALSE",
    ],
    ids=range(10),
)
def test_label_sets_in_each_spelling(table):
    photos(".", *"abcd")
    Path("train.csv").write_text(table)
    data = lists(".", target_kind="label sets")
    assert (data.classes, data.targets.tolist()) == (["dent", "rust"], [[1, 0], [1, 1], [1, 1], [0, 0]])


def test_a_slip_in_one_of_several_columns_of_flags_is_named():
    photos(".", *range(6))
    Path("train.csv").write_text(
        "id,a,b,c\n" + "".join(f"{n}.png,1,0,{'1' if n else 'n/a'}\n" for n in range(6))
    )
    with pytest.raises(UserError, match="line 2: expected 0 or 1 in the column 'c'"):
        lists(".", target_kind="label sets")


def test_each_parts_folder_may_hold_its_own_table_of_flags():
    for part in ("train", "valid"):
        photos(part, "a", "b")
        Path(part, "_classes.csv").write_text("filename, helmet, vest\na.png, 1, 1\nb.png, 0, 1\n")
    data = lists(".")
    assert (data.kind.name, data.counts["val"]) == ("label sets", 2)
    assert labels_of(data)["valid/a.png"] == "helmet, vest"
    Path("train/_classes.csv").write_text("filename, helmet, vest\na.png, 1, \nb.png, 0, 0\n")
    with pytest.raises(UserError, match="line 2: expected 0 or 1 in the column 'vest'"):
        lists(".")


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (["5", "5.000"], None),
        (["cat"] * 5 + ["cat!"], "'cat!' (1) for 'cat'"),
        (["tiger"] * 5 + ["tigre"], "'tigre' (1) for 'tiger'"),
        (["big cat", "cat", "golden retriever", "labrador retriever"], None),
        (["n0123"] * 5 + ["n0124", "A+", "A-"], None),
    ],
)
def test_labels_are_classes_as_typed_and_likely_slips_get_a_warning(labels, warning, printed):
    photos(".", *range(len(labels)))
    Path("train.csv").write_text("".join(f"{n}.png,{each}\n" for n, each in enumerate(labels)))
    assert len(lists(".").classes) == len(set(labels))
    assert warning in printed() if warning else "warning" not in printed()


@pytest.mark.parametrize(
    "cells",
    [("1234.5", "-2"), ("1234,5", "−2"), ("1.234,5", "-2,0"), ("1,234.5", "(2)"), ("1 234,5", "-2e0")],
)
def test_numbers_in_each_spelling(cells):
    photos(".", "a", "b")
    Path("train.csv").write_text(f"id;price\na;{cells[0]}\nb;{cells[1]}", "utf-8")
    assert lists(".", target_kind="numbers").targets.tolist() == [[1234.5], [-2]]


@pytest.mark.parametrize(
    ("cell", "message"), [("1,234", "decimals or thousands"), ("nan", "a number"), ("$3", "a number")]
)
def test_an_unclear_number_is_refused_with_its_line(cell, message):
    photos(".", "a", "b")
    Path("train.csv").write_text(f"id;price\na;2\nb;{cell}")
    with pytest.raises(UserError, match=f"line 3: .*{message}"):
        lists(".", target_kind="numbers")


@pytest.mark.parametrize(
    "table",
    [
        "filename,width,class,xmin,ymin,xmax,ymax\na.png,32,dog,1,2,11,22\nb.png,32,cat,0,0,5,5\na.png,32,cat,3,3,9,9",
        'file_name;objects\na.png;{"bbox": [[1, 2, 10, 20], [3, 3, 6, 6]], "category": ["dog", "cat"]}\n'
        'b.png;[{"bbox": [0, 0, 5, 5], "category": "cat"}]',
    ],
    ids=["a row for each box", "a column of objects"],
)
def test_a_table_of_boxes(table):
    photos(".", "a", "b")
    Path("train.csv").write_text(table)
    data = lists(".", target_kind="boxes")
    assert (data.classes, data.targets[0].labels.tolist(), data.counts["train"]) == (
        ["cat", "dog"],
        [1, 0],
        2,
    )
    assert data.targets[0].boxes.tolist() == [[1, 2, 11, 22], [3, 3, 9, 9]]


@pytest.mark.realdata
def test_imagenettes_table_needs_its_label_column(real_data):
    with pytest.raises(UserError, match="from: noisy_labels_0, noisy_labels_1, noisy_labels_5"):
        lists(str(real_data / "imagenette"))
    data = lists(str(real_data / "imagenette"), label_column="noisy_labels_5", part_column="is_valid")
    wrong = [name for name, label in labels_of(data).items() if f"/{label}/" not in name]
    assert (data.counts, len(wrong)) == ({"train": 2000, "val": 800, "test": 0}, 98)


def test_labels_with_a_mark_for_thousands_stay_apart(read):
    _, labels = read('path,label\nimg/a b.png,5.0\nimg/café.png,"5,000"\nimg/c.png,5\n')
    assert labels == ["5", "5,000", "5"]


def test_naming_one_of_two_candidates_settles_a_part(read, tmp_path):
    for name in ("val.csv", "val.txt"):
        (tmp_path / name).write_text("img/c.png,1\n")
    assert read("path,label\nimg/a b.png,1\nimg/café.png,2\n", val="val.csv") == (PATHS, ["1", "2", "1"])


@pytest.mark.parametrize(
    ("labels", "task"),
    [(["dent", "dent rust", "rust dent"], "multilabel"), (["0.5", "1.25", "3"], "regression")],
)
def test_tags_and_quantities_are_classes_only_if_the_command_says_so(labels, task):
    photos(".", *range(3))
    Path("train.csv").write_text("".join(f"{n}.png,{label}\n" for n, label in enumerate(labels)))
    settings = [*TINY, "dataset=list", "dataset.root=.", "split=none", "split.copies=keep"]
    with pytest.raises(UserError, match=f"add task={task}.*add task=classification"):
        setup_of(*settings)
    run = visionrig.run([*settings, "task=classification"]).dir
    assert len(result(run)["classes"]) == 3
    cli("rerun", run)


@pytest.mark.parametrize(
    ("lines", "columns"),
    [
        (
            "a.png  0.3333333333  mono\nb.png  1.0           poly",
            {"2": ["0.3333333333", "1.0"], "3": ["mono", "poly"]},
        ),
        (
            "a.png  big cat   indoors\nb.png  dog       in a park",
            {"2": ["big cat", "dog"], "3": ["indoors", "in a park"]},
        ),
        ("file age sex\na.png 31 f\nb.png 7 m", {"age": ["31", "7"], "sex": ["f", "m"]}),
        ("a.png  big cat\nb.png  airbus 320", {"label": ["big cat", "airbus 320"]}),
    ],
)
def test_columns_may_be_aligned_by_spaces(lines, columns):
    Path("labels.csv").write_text(lines)
    assert dict(list(read_table(Path("labels.csv")).columns.items())[1:]) == columns


def test_an_id_that_starts_with_a_hash_is_no_comment():
    Path("labels.csv").write_text("id,label\n#17,cat\n# 18,cat\n19,dog\n")
    assert read_table(Path("labels.csv")).columns == {"id": ["#17", "19"], "label": ["cat", "dog"]}


def workbook(sheets, hidden=()):
    with pandas.ExcelWriter("labels.xlsx") as book:
        for name, rows in sheets.items():
            pandas.DataFrame(rows, columns=["path", "label"]).to_excel(book, sheet_name=name, index=False)
            book.sheets[name].sheet_state = "hidden" if name in hidden else "visible"
    return read_table(Path("labels.xlsx")).columns


def test_a_workbooks_table_is_its_visible_sheet_of_images():
    short, long = [("a.png", "cat")], [("b.png", "dog"), ("c.png", "dog")]
    assert workbook({"new": short, "old": long}, hidden=["old"])["path"] == ["a.png"]
    assert workbook({"notes": [("see", "below")] * 5, "labels": short})["path"] == ["a.png"]
    assert workbook({"Train": long, "Test": short})["split"] == ["Train", "Train", "Test"]
    with pytest.raises(UserError, match="the sheets new, old could each be the table"):
        workbook({"new": short, "old": long})


def test_an_error_in_a_workbook_is_not_learnt_as_a_lack_of_tags():
    photos(".", *"abc")
    workbook({"labels": [("a.png", "dent|rust"), ("b.png", "#N/A"), ("c.png", "")]})
    with pytest.raises(UserError, match="row 3: expected tags in the column 'label', but found '#N/A'"):
        lists(".", target_kind="label sets")


def test_a_parquet_table_with_damaged_rows_is_named():
    file = Path("train.parquet")
    pandas.DataFrame({"path": ["a.png"], "label": ["cat"]}).to_parquet(file)
    file.write_bytes(b"PAR1" + b"\xff" * 20 + file.read_bytes()[24:])
    with pytest.raises(UserError, match=r"train\.parquet is damaged"):
        read_table(file)


def test_a_cell_may_be_as_long_as_a_masks_run_lengths():
    Path("train.csv").write_text("path,label,pixels\na.png,cat," + "1 " * 70_000 + "\nb.png,dog,\n")
    assert read_table(Path("train.csv")).columns["label"] == ["cat", "dog"]


def test_a_fault_in_json_lines_is_named_by_its_line_below_blank_ones():
    photos(".", *"ab")
    Path("train.jsonl").write_text('{"path": "a.png", "label": "cat"}\n\n{"path": "b.png"}')
    with pytest.raises(UserError, match="line 3: expected a path and a label"):
        lists(".")


@pytest.mark.parametrize("name", ["list", "huggingface", "webdataset"])
def test_the_settings_of_columns_are_checked_for_every_reader_of_tables(name):
    for setting, message in (("dataset.blank=2", "is not valid"), ("+dataset.blanc=0", "mean 'blank'")):
        with pytest.raises(UserError, match=message):
            setup_of(f"dataset={name}", "dataset.root=.", setting)


def write_objects(boxes):
    photos(".", *range(len(boxes)))
    objects = (
        {"file_name": f"{n}.png", "objects": {"bbox": [box], "category": [0]}} for n, box in enumerate(boxes)
    )
    Path("metadata.jsonl").write_text("\n".join(map(json.dumps, objects)))
    return Image.open("0.png").width


@pytest.mark.parametrize(
    ("bbox", "setting"),
    [([16, 12, 12, 16], "auto"), ([16, 12, 28, 28], "auto"), ([22, 20, 12, 16], "cxcywh")],
)
def test_a_bbox_has_the_form_that_fits_the_images(bbox, setting):
    assert write_objects([bbox] * 4) == 32
    assert lists(".", box_format=setting).targets[0].boxes.tolist() == [[16, 12, 28, 28]]


def test_boxes_that_fit_in_neither_form_are_refused():
    write_objects([[24, 24, 16, 16]] * 4)
    with pytest.raises(UserError, match=r"100% of the boxes reach beyond.*dataset\.box_format=xywh"):
        lists(".")
    assert lists(".", box_format="xywh").targets[0].boxes.tolist() == [[24, 24, 32, 32]]


@pytest.mark.parametrize("slip", ["Bob\u2019s", "BOB'S", "Bob's.", "\uff22ob's"])
@pytest.mark.parametrize("kind", ["labels", "label sets", "boxes"])
def test_a_slip_of_typography_makes_no_class(slip, kind):
    photos(".", *range(5))
    sides = ",1,1,9,9" * (kind == "boxes")
    rows = (f"{n}.png,{label}{sides}" for n, label in enumerate(["Bob's", "Bob's", slip, "A", "a"]))
    Path("train.csv").write_text(
        "\n".join(["path,label" + ",xmin,ymin,xmax,ymax" * bool(sides), *rows]), "utf-8"
    )
    assert lists(".", target_kind=kind).classes == ["A", "Bob's", "a"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "```csv\npath,kg\na.png,1\nb.png,2\nc.png,3\n```\n"),
        ("a.csv", "path,kg\n,[kg]\na.png,1\nb.png,2\nc.png,3\nTotal,6\n"),
        ("a.jsonl", '// weights\r{"path":"a.png","kg":1},\r{"path":"b.png","kg":2}\r{"path":"c.png","kg":3}'),
        ("a.jsonl", '[{"path":"a.png","kg":1},\n{"path":"b.png","kg":2},\n{"path":"c.png","kg":3}]'),
    ],
)
def test_what_surrounds_a_table_is_no_row(name, text):
    Path(name).write_text(text, newline="")
    assert read_table(Path(name)).columns == {"path": ["a.png", "b.png", "c.png"], "kg": ["1", "2", "3"]}


def test_a_slip_among_the_parts_or_a_loss_of_the_labels_is_refused():
    photos(".", *"abc")
    Path("train.csv").write_text("path,label,split\na.png,cat,trian\nb.png,cat,trian\nc.png,cat,test")
    with pytest.raises(UserError, match="line 2: expected train, val or test"):
        lists(".")
    Path("train.csv").write_text("path,label,day\na.png,,Monday\nb.png,,Monday\nc.png,,Friday")
    with pytest.raises(UserError, match="has nothing in label"):
        lists(".")


@pytest.fixture
def as_if_large(monkeypatch):
    """The list gets an entry whenever a table is parsed."""
    module = sys.modules[lists.__module__]
    parsed = []
    monkeypatch.setattr(module, "_LARGE", 0)
    monkeypatch.setattr(module, "read_table", lambda file: parsed.append(file) or read_table(file))
    return parsed


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (None, "id,label,split,site\n0,a,train,x\n1,b,train,y\n2,a,val,z\n3,,train,z\n"),
        ("label sets", "id,tags,site\n0,a b,x\n1,b,y\n2,a,z\n2,c,z\n"),
        ("numbers", "id,target,site\n0,0.5,x\n1,2,y\n"),
        ("boxes", "id,xmin,ymin,xmax,ymax,class,site\n0,1,1,5,6,a,x\n0,2,2,4,7,b,x\n1,0,0,3,3,a,y\n"),
    ],
)
def test_a_large_table_is_parsed_once_and_gives_the_same_set_and_warnings(
    kind, text, tmp_path, capsys, request
):
    for number in range(4):
        samples.save_image(tmp_path / f"set/pictures/{number}.png", seed=number)
    (tmp_path / "set/train.csv").write_text(text)

    def describe():
        data = lists(str(tmp_path / "set"), target_kind=kind, group_column="site", skip_unreadable=True)
        facts = data.fingerprint, data.kind, list(data.names), data.groups.tolist(), data.table, data.classes
        return facts, capsys.readouterr().out

    expected = describe()
    parsed = request.getfixturevalue("as_if_large")
    assert describe() == describe() == expected
    assert len(parsed) == 1


def test_a_large_tables_changes_are_noticed_and_so_are_those_of_its_files(tmp_path, as_if_large):
    root = tmp_path / "set"
    for number in range(2):
        samples.save_image(root / f"a/{number}.png", seed=number)
    (root / "b").mkdir()
    (root / "train.csv").write_text("id,label\n0,cat\n1,dog\n")

    def read():
        time.sleep(0.02)  # A file system's clock has ticks.
        data = lists(str(root))
        time.sleep(0.02)
        return list(data.names), data.classes, data.digest

    first = read()
    samples.save_image(root / "a/0.png", seed=5)
    assert read()[2] != first[2]
    (root / "train.csv").write_text("id,label\n0,cat\n1,fox\n")
    assert read()[1] == ["cat", "fox"]
    (root / "a/1.png").rename(root / "b/1.png")
    assert read()[0] == ["a/0.png", "b/1.png"]
    samples.save_image(root / "b/new/0.png", seed=6)
    with pytest.raises(UserError, match="fits several files"):
        read()
