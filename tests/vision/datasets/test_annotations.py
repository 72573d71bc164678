import json
import pickle
import re
import warnings

import numpy as np
import pytest
from PIL import Image

import danlu
from danlu.vision import tv_tensors
from danlu.vision.datasets import CocoCaptions, CocoDetection, VOCDetection, VOCSegmentation
from danlu.vision.datasets import wrap_dataset_for_transforms_v2 as for_v2
from danlu.vision.transforms import v2

XML = """<annotation>
  <filename>猫 1.jpg</filename>
  <object><name>cat</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>4</ymax></bndbox></object>
</annotation>
"""
CAT = {"name": "cat", "bndbox": {"xmin": "1", "ymin": "2", "xmax": "5", "ymax": "4"}}
SAVED = {
    "plain": lambda text: text.encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: f"\n{text}\n\n".encode("utf-16"),
}


@pytest.fixture
def voc(tmp_path):
    for folder in ("ImageSets/Main", "ImageSets/Segmentation", "JPEGImages", "Annotations", "SegmentationClass"):
        (tmp_path / folder).mkdir(parents=True)
    for name, text in {"猫 1": XML, "empty": "<annotation/>"}.items():
        Image.new("L", (8, 6)).save(tmp_path / "JPEGImages" / f"{name}.JPG")
        Image.new("L", (8, 6), 15).convert("P").save(tmp_path / "SegmentationClass" / f"{name}.png")
        (tmp_path / "Annotations" / f"{name}.xml").write_bytes(text.encode())
    for task in ("Main", "Segmentation"):
        (tmp_path / "ImageSets" / task / "train.txt").write_bytes("猫 1\nempty\n".encode())
    return tmp_path


@pytest.mark.parametrize(
    "save",
    [
        *SAVED.values(),
        lambda text: re.sub(r">(\d)<", r"> \1.0 <", text).encode(),
        lambda text: re.sub(r">(\d)<", r">\1,00<", text).encode(),
        lambda text: f'<?xml version="1.0" encoding="GBK"?>{text}'.encode("gbk") if "<" in text else text.encode(),
    ],
)
def test_voc_reads_alike_however_it_was_saved(voc, save):
    (voc / "Annotations" / "猫 1.xml").write_bytes(save(XML))
    (voc / "ImageSets" / "Main" / "train.txt").write_bytes(save("猫 1.JPG \n\nempty\n"))
    (picture, target), (_, background) = VOCDetection(voc)
    assert (picture.mode, target) == ("RGB", {"annotation": {"filename": "猫 1.jpg", "object": [CAT]}})
    assert background == {"annotation": {"object": []}}


def test_class_names_that_look_alike_are_alike(voc):
    (voc / "Annotations" / "猫 1.xml").write_bytes(XML.replace("cat", "gru\u0308ne\xa0Zelle").encode())
    assert VOCDetection(voc)[0][1]["annotation"]["object"][0]["name"] == "grüne Zelle"


def test_a_fractional_voc_coordinate_suits_both_int_and_float(voc):
    (voc / "Annotations" / "猫 1.xml").write_bytes(XML.replace(">5<", ">5.75<").encode())
    corner = VOCDetection(voc)[0][1]["annotation"]["object"][0]["bndbox"]["xmax"]
    assert (int(corner), float(corner), for_v2(VOCDetection(voc))[0][1]["boxes"][0, 2].item()) == (5, 5.75, 5.75)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (XML[:-9].encode(), "not well-formed"),
        (XML.replace("猫", "狗").encode("gbk"), "line 2, is not text in utf-8"),
        (XML.replace(">5<", ">1,234<").encode(), "object 1 has the <xmax> '1,234'"),
        (XML.replace("<ymin>2</ymin>", "").encode(), "object 1 has no <ymin>"),
        (XML.replace("cat", " ").encode(), "object 1 has no <name>"),
    ],
)
def test_a_faulty_voc_annotation_is_named(voc, content, fault):
    (voc / "Annotations" / "猫 1.xml").write_bytes(content)
    with pytest.raises(ValueError, match=f"猫 1.xml.*{fault}"):
        VOCDetection(voc)[0]


def test_what_a_voc_folder_lacks_is_named(voc):
    with pytest.raises(ValueError, match=r"test\.txt is missing.*\['train'\]"):
        VOCDetection(voc, image_set="test")
    with pytest.raises(RuntimeError, match=r"unpack .*VOCtrainval_11-May-2012\.tar in .*JPEGImages"):
        VOCDetection(voc / "JPEGImages")
    (voc / "Annotations" / "empty.xml").unlink()
    with pytest.warns(UserWarning, match=r"1 of the files .*empty\.xml"):
        VOCDetection(voc)


def test_wrapped_voc_moves_its_boxes_and_masks_with_the_image(voc):
    flip = v2.Compose([v2.RandomHorizontalFlip(1.0), v2.SanitizeBoundingBoxes()])
    wrapped = pickle.loads(pickle.dumps(for_v2(original := VOCDetection(voc, transforms=flip))))
    assert isinstance(wrapped, VOCDetection) and wrapped.year == "2012" and original.transforms is flip
    found = [(target["boxes"].tolist(), target["labels"].tolist()) for _, target in wrapped]
    assert found == [([[3, 2, 7, 4]], [8]), ([], [])]
    mask = for_v2(VOCSegmentation(voc, transforms=v2.Pad(1, {tv_tensors.Mask: 255, "others": 0})))[0][1]
    assert (type(mask), mask[1, :2].tolist()) == (tv_tensors.Mask, [255, 15])
    original.classes = ["dog"]
    with pytest.raises(ValueError, match=r"猫 1\.xml has the class 'cat'"):
        for_v2(original)[0]


def coco_content():
    """The same object as a polygon, as run lengths and as packed run lengths."""
    shapes = [[[1, 2, 5, 2, 5, 4, 1, 4]], {"size": [6, 8], "counts": [8, 2, 4, 2, 4, 2, 4, 2, 20]}]
    shapes.append({"size": [6, 8], "counts": "82400000`0"})
    return {
        "images": [{"id": id, "file_name": "sub\\猫.png", "height": 6, "width": 8} for id in (7, 3)],
        "annotations": [
            {"id": 1, "image_id": 7, "category_id": 2, "bbox": [1, 2, 4, 2], "segmentation": shape, "caption": "猫"}
            for shape in shapes
        ],
        "categories": [{"id": 2, "name": "cat"}, {"id": 4, "name": "dog"}],
    }


def coco(folder, content, save=str.encode, kind=CocoDetection):
    (folder / "sub").mkdir(exist_ok=True)
    Image.new("L", (8, 6)).save(folder / "sub" / "猫.png")
    (folder / "all.json").write_bytes(save(json.dumps(content, indent=1, ensure_ascii=False)))
    return kind(folder, folder / "all.json")


@pytest.mark.parametrize("save", [*SAVED.values(), lambda text: re.sub(r'(id": \d)', r"\1.0", text).encode()])
def test_coco_reads_alike_however_it_was_saved(tmp_path, save):
    dataset = coco(tmp_path, coco_content(), save)
    assert dataset.ids == [3, 7] and [target for _, target in dataset] == [[], coco_content()["annotations"]]
    (_, background), (_, target) = for_v2(dataset, ["boxes", "labels", "masks", "image_id"])
    expected = np.zeros((3, 6, 8), np.uint8)
    expected[:, 2:4, 1:5] = 1
    assert (target["boxes"].tolist(), target["labels"].tolist()) == ([[1, 2, 5, 4]] * 3, [2] * 3)
    assert np.array_equal(target["masks"], expected) and target["image_id"] == 7
    assert [background[key].shape for key in ("boxes", "labels", "masks")] == [(0, 4), (0,), (0, 6, 8)]
    assert background["labels"].dtype is danlu.int64


def test_the_coco_index_answers_pycocotools_questions(tmp_path):
    dataset = pickle.loads(pickle.dumps(coco(tmp_path, coco_content(), kind=CocoCaptions)))
    index = dataset.coco
    assert (dataset[1][1], index.getCatIds(catNms="dog"), index.getImgIds(catIds=[2])) == (["猫"] * 3, [4], [7])
    assert (index.getAnnIds(3), index.getAnnIds([7], catIds=4), index.loadImgs(3)[0]["width"]) == ([], [], 8)
    assert index.annToMask(index.loadAnns(index.getAnnIds(7))[0]).sum() == 8
    assert index.dataset == coco_content() and 5 not in index.imgs and "7" not in index.imgs


@pytest.mark.parametrize(
    ("section", "change", "fault"),
    [
        ("annotations", {"image_id": 9}, "is for the image 9"),
        ("annotations", {"bbox": [1, 2, None, 3]}, r"annotation 1 has the bbox \[1, 2, None, 3\]"),
        ("annotations", {"segmentation": [[1, 2, 3]]}, "annotation 1 has no valid mask"),
        ("images", {"id": 3}, "two images have the id 3"),
        ("images", {"file_name": None}, 'entry 0 of "images" has no "file_name"'),
    ],
)
def test_a_faulty_coco_record_is_named(tmp_path, section, change, fault):
    content = coco_content()
    content[section][0] |= change
    with pytest.raises(ValueError, match=rf"all\.json: .*{fault}"):
        list(for_v2(coco(tmp_path, content), "all"))


def test_a_box_without_area_is_traced_to_its_file_unless_a_transform_drops_it(tmp_path):
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (tmp_path / folder).mkdir(parents=True)
    Image.new("RGB", (8, 6)).save(tmp_path / "JPEGImages/a.jpg")
    (tmp_path / "Annotations/a.xml").write_text(XML.replace("<xmax>5", "<xmax>1"), "utf-8")
    (tmp_path / "ImageSets/Main/train.txt").write_text("a")
    with pytest.warns(UserWarning, match=r"a\.jpg: box 0, \[1, 2, 1, 4\], has no area"):
        assert for_v2(VOCDetection(tmp_path), "all")[0][1]["image_id"] == "a.jpg"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert for_v2(VOCDetection(tmp_path, transforms=v2.SanitizeBoundingBoxes()))[0][1]["boxes"].shape == (0, 4)


@pytest.mark.parametrize("key", ["bbox", "category_id"])
def test_a_coco_annotation_that_lacks_a_field_is_named(tmp_path, key):
    Image.new("RGB", (8, 6)).save(tmp_path / "a.jpg")
    annotation = {"id": 7, "image_id": 1, "bbox": [1, 1, 2, 2], "category_id": 1}
    del annotation[key]
    content = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [annotation]}
    (tmp_path / "all.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=f'annotation 7 of a.jpg has no "{key}"'):
        for_v2(CocoDetection(tmp_path, tmp_path / "all.json"))[0]
