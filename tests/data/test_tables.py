import pytest

from ssd_jax.data import open_dataset
from tests.data.exports import (
    DOG,
    PAIR,
    clean,
    contents,
    csv_table,
    fatal,
    labelme,
    notes,
    picture,
    split_names,
    write,
)

HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


def table(tmp_path, text, name="labels.csv"):
    picture(tmp_path / "images/a.jpg")
    return write(tmp_path / name, text).parent


def test_tensorflows_tutorial_with_a_table_of_everything(tmp_path):
    images = {"train": {"a.jpg": PAIR, "empty.jpg": []}, "test": {"b.jpg": DOG}}
    for split, own in images.items():
        write(tmp_path / f"data/{split}_labels.csv", csv_table(own))
        for name in own:
            picture(tmp_path / "images" / name)
    write(tmp_path / "data/all_labels.csv", csv_table(images["train"] | images["test"]))
    dataset = clean(tmp_path)
    assert contents(dataset) == {"a": PAIR, "empty": [], "b": DOG}
    assert split_names(dataset) == {"train": ["a", "empty"], "test": ["b"]}


def test_roboflow_with_namesakes(tmp_path):
    for split, objects in (("train", DOG), ("valid", PAIR)):
        picture(tmp_path / split / "a.jpg")
        write(tmp_path / split / "_annotations.csv", csv_table({"a.jpg": objects}))
    assert contents(clean(tmp_path)) == {"train/a": DOG, "val/a": PAIR}


@pytest.mark.parametrize(
    "text",
    [
        *(csv_table({"a.jpg": DOG}, separator) for separator in ";\t| "),
        csv_table({"a.jpg": DOG}, "\t").encode("utf-16"),
        '"image","xmin","ymin","xmax","ymax","label"\r"a.jpg",8,4,40,28,"dog"',
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "dog,8,4,32,24,a.jpg,64,32",
        ",Image ID, X1, Y1, X2, Y2, Class Name,\n0,a, 8, 4, 40, 28, dog,\n,,,,,,,\n",
        "path,name,x0,y0,x1,y1\nC:\\photos\\a.jpg,dog,8,4,40,28",
        "file,label,x_center,y_center,w,h\na.jpg,dog,0.375,0.5,0.5,0.75",
        "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\na,dog,1,0.125,0.625,0.125,0.875",
        "sep=;\nMy dogs\n\nfile;class;left;top;right;bottom\na.jpg;dog;8,0;4,000;4e1;28",
        "file,class,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,dog,8,9,20,4,40,20,30,28",
        'image_id,geometry,class\na.jpg,"[(8, 4), (40, 4), (40, 28)]",dog',
        'image_id,bbox,class\na.jpg,"[8, 4, 32, 24]",dog',
        "file,width,height,class,xmin,ymin,xmax,ymax\na.jpg,32,24,dog,8,4,40,28",
        HEADER + HEADER + "a.jpg,dog,8,4,40,28",
        "images/a.jpg,8,4,40,28,dog",
        "a.jpg;8.000;4.000;40.000;28.000;dog",
        "My dogs;;\n\n/home/me/a.JPG;8,0;4;40;28;dog;;\r\n",
    ],
)
def test_separators_column_names_and_spellings(tmp_path, text):
    assert contents(clean(table(tmp_path, text))) == {"a": DOG}


def test_a_split_column_and_no_class_column(tmp_path):
    picture(tmp_path / "images/b.jpg")
    text = "image,xmin,ymin,xmax,ymax,split\na.jpg,8,4,40,28,TRAIN\nb.jpg,8,4,40,28,valid"
    dataset = clean(table(tmp_path, text))
    assert (dataset.classes, split_names(dataset)) == (("object",), {"train": ["a"], "val": ["b"]})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "a.jpg,dog,8,4,n/a,28", "line 2: xmax is 'n/a'"),
        (HEADER + 'a.jpg,dog,8,4,"1,040",28', "line 2: xmax is '1,040'"),
        ("a.jpg;8;4;1.040;28;dog", "line 1: x2 is '1.040', whose point may mark thousands"),
        (HEADER + 'a.jpg,dog,"8,5",4,1.040,28', "line 2: xmax is '1.040'"),
        (HEADER + "a.jpg,dog,8,5,4,40,28", "more values than the table has columns"),
        (HEADER + "a.jpg,,8,4,40,28", "a box but no class"),
        (HEADER + "a.jpg,dog,,,,\nb.jpg,dog,8,4,40,28", "line 2: has a class but no box"),
        (HEADER + "a.jpg,dog.,8,4,40,28\na.jpg,ｄｏｇ,9,4,40,28", "differ only in"),
        (HEADER + ",dog,8,4,40,28", "line 2: names no image"),
        (HEADER + "b.jpg,dog,8,4,40,28", "no such image"),
        (HEADER.replace("class", "breed") + "a.jpg,pug,8,4,40,28", "Rename the one of breed"),
        ((HEADER + "a.jpg,狗,8,4,40,28").encode("gbk"), "save it as UTF-8"),
        ("file,class,x,y,w,h\na.jpg,dog,0.4,0.4,0.2,0.2", "centre or its corner"),
        ("file,class,cx,cy,w,h,angle\na.jpg,dog,24,16,8,8,30", "rotated box"),
        ('file,class,bbox\na.jpg,dog,"[[8, 4, 9, 9], [1, 1, 9, 9]]"', "not one box"),
        (csv_table({"a.jpg": DOG}).replace("64,32", "640,320"), "states a size of 640x320"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(tmp_path, text, cause):
    message = fatal(open_dataset(table(tmp_path, text)))
    assert message.startswith("labels.csv") and cause in message


@pytest.mark.parametrize("text", ["", "b.jpg,dog,8,4,40,28"])
def test_a_ruined_test_table_is_not_passed_over(tmp_path, text):
    table(tmp_path, csv_table({"a.jpg": DOG}), "train.csv")
    write(tmp_path / "test.csv", text)
    assert "test.csv: has no header" in fatal(open_dataset(tmp_path))


@pytest.mark.parametrize(("written", "name"), [("dog", "dog"), ("3", "3"), ("3.0", "3")])
def test_keras_retinanets_tables_without_a_header(tmp_path, written, name):
    for image in ("a", "b", "empty"):
        picture(tmp_path / f"images/{image}.jpg")
    write(tmp_path / "train.csv", f"images/empty.jpg,,,,,\nimages/a.jpg,8,4,40,28,{written}\n")
    write(tmp_path / "val.csv", f"images/b.jpg,44,10,60,30,{name}\n")
    write(tmp_path / "classes.csv", f"{name},0\n")
    dataset = clean(tmp_path)
    assert contents(dataset) == {
        "empty": [],
        "a": [(name, (8, 4, 40, 28))],
        "b": [(name, (44, 10, 60, 30))],
    }
    assert split_names(dataset) == {"train": ["empty", "a"], "val": ["b"]}


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg,dog,8,4,40,28",
        "a.jpg,0,8,4,40,28",  # the class may come first
        "a.jpg,8,4,40,28,0.9",
        "a.jpg,8,4,40,28,dog,0.9",
        "bild,oben,links,unten,rechts,art\na.jpg,4,8,28,40,dog",
    ],
)
def test_other_columns_without_a_header_are_not_guessed(tmp_path, text):
    assert "has no header" in fatal(open_dataset(table(tmp_path, text) / "labels.csv"))


def test_a_table_without_a_header_yields_to_other_annotations(tmp_path):
    labelme(tmp_path)
    write(tmp_path / "sizes.csv", "a.jpg,1,2,30,20,indoors")
    assert contents(clean(tmp_path)) == {"a": DOG}
    (tmp_path / "a.json").unlink()
    write(tmp_path / "labels.csv", csv_table({"a.jpg": DOG}))
    assert contents(clean(tmp_path)) == {"a": DOG}


def test_other_tables_are_not_truth(tmp_path):
    table(tmp_path, csv_table({"a.jpg": DOG}), "train.csv")
    write(tmp_path / "test.csv", "filename\nb.jpg")
    write(tmp_path / "out/found.csv", "image,class,score,xmin,ymin,xmax,ymax\na,dog,0.6,1,1,9,9")
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"a": DOG}
    assert notes(dataset) == "out/found.csv: ignored: a detector's results"


def test_a_row_of_zeros_without_a_class_is_background(tmp_path):
    for name in "ab":
        picture(tmp_path / f"{name}.jpg")
    write(tmp_path / "labels.csv", csv_table({"a.jpg": DOG, "b.jpg": [("", (0, 0, 0, 0))]}))
    assert contents(clean(tmp_path)) == {"a": DOG, "b": []}
