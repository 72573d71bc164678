import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import detection_cases
from support.compare import assert_same
from support.detection_cases import scenes

import danlu
from danlu.vision import models, ops
from danlu.vision.models import detection
from danlu.vision.models.detection.backbone_utils import mobilenet_backbone, resnet_fpn_backbone

CASES = detection_cases.model_cases(danlu, danlu.vision)


def small(masks=False):
    return detection_cases.small_detector(danlu, detection, masks)


@pytest.mark.parametrize("name", CASES)
def test_losses_gradients_detections_and_names_are_torchvisions(name):
    with np.load(detection_cases.RECORDED) as recorded:
        np.testing.assert_allclose(detection_cases.digest(danlu, CASES[name]), recorded[name], rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("box", [[5, 5, 5, 9], [9, 9, 5, 12], [0, 0, danlu.nan, 3], [0, 0, danlu.inf, 3]])
def test_a_box_without_area_is_named_with_its_image(box):
    images, targets = scenes(danlu)
    targets[2]["boxes"][1], targets[2]["image_id"] = danlu.tensor(box), danlu.tensor([77])
    with pytest.raises(AssertionError, match=rf"image 2 of the batch \(image_id 77\), box 1, \[{box[0]}\.0, .*no area"):
        small()(images, targets)


def test_an_image_without_boxes_is_background_however_its_empty_tensors_were_made():
    images, targets = scenes(danlu)
    losses = []
    for empty in (targets[1], {key: danlu.tensor([]) for key in targets[1]}):
        model = small(masks=True)
        danlu.manual_seed(0)
        losses.append(list(model(images, [targets[0], empty, targets[2]]).values()))
    assert_same(*losses)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"boxes": [[1, 1, 2, 2]]}, ValueError, "image 0 .*needs a tensor 'boxes', but has list"),
        ({"boxes": danlu.ones(3, 5)}, ValueError, r"must be \(N, 4\)"),
        ({"labels": danlu.ones(2).long()}, ValueError, r"3 boxes need labels of shape \(3,\)"),
        ({"labels": danlu.ones(3)}, TypeError, "labels of image 0 .*must be torch.int64"),
        ({"labels": danlu.tensor([1, 4, 1])}, IndexError, "label 4 in image 0 of the batch needs num_classes=5"),
        ({"masks": danlu.ones(45, 60)}, ValueError, r"masks of shape \(3, 45, 60\)"),
    ],
)
def test_a_bad_target_is_named(change, error, message):
    images, targets = scenes(danlu)
    with pytest.raises(error, match=message):
        small(masks=True)(images, [targets[0] | change, *targets[1:]])


def test_bad_calls_say_what_to_do():
    model, (images, targets) = small(), scenes(danlu)
    with pytest.raises(AssertionError, match="needs targets"):
        model(images)
    with pytest.raises(AssertionError, match="each of the 3 images"):
        model(images, targets[:1])
    with pytest.raises(TypeError, match="Divide by 255"):
        model.eval()([images[0].byte()])
    with pytest.raises(ValueError, match=r"must be \(3, H, W\), but one is \(4, 9, 9\)"):
        model([danlu.ones(4, 9, 9)])
    with pytest.raises(ValueError, match=r"backbone\.out_channels"):
        detection.FasterRCNN(danlu.nn.Identity(), 2)
    with pytest.raises(AssertionError, match="gives 3 feature maps, but sizes and aspect_ratios describe 5"):
        detection.FasterRCNN(model.backbone, 2, 32).double().eval()(images)


def test_training_leaves_the_users_images_and_targets_alone():
    given = scenes(danlu)
    kept = copy.deepcopy(given)
    small(masks=True)(*given)
    assert_same(*[[*images, *(x for target in targets for x in target.values())] for images, targets in (given, kept)])


@pytest.mark.parametrize("stage", ["rpn", "roi_heads"])
def test_finding_nothing_gives_empty_results(stage):
    model = small(masks=True).eval()
    getattr(model, stage).score_thresh = 1.0
    (found,) = model(scenes(danlu, [1])[0])
    assert [tuple(x.shape) for x in found.values()] == [(0, 4), (0,), (0,), (0, 1, 45, 60)]


def test_a_detector_trains_and_detects_under_autocast():
    model, (images, targets) = small(masks=True).float(), scenes(danlu)
    images = [image.float() for image in images]
    with danlu.autocast("cpu"):
        loss = sum(model(images, targets).values())
        found = model.eval()(images)
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert found[0]["boxes"].dtype is danlu.float32


def test_early_checkpoints_load():
    source, target = small(masks=True), small(masks=True).apply(lambda m: getattr(m, "reset_parameters", int)())
    renamed = {"head.conv.0.0.": "head.conv.", "mask_head.0.0.": "mask_head.mask_fcn1.", "blocks.1.0.": "blocks.1."}
    state = dict(source.state_dict())
    for new, old in renamed.items():
        state = {key.replace(new, old): value for key, value in state.items()}
    target.load_state_dict(state)
    assert_same(list(target.parameters()), list(source.parameters()))


def learning(module):
    return {name.split(".")[0] for name, parameter in module.named_parameters() if parameter.requires_grad}


def test_only_the_last_stages_of_a_backbone_learn():
    with danlu.device("meta"):
        resnet = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=2, returned_layers=[2, 4])
        mobilenet = mobilenet_backbone(backbone_name="mobilenet_v3_large", weights=None, fpn=False)
        assert [x.shape[1:] for x in resnet(danlu.ones(1, 3, 64, 64)).values()] == [(256, n, n) for n in (8, 2, 1)]
    assert learning(resnet.body) == {"layer3", "layer4"}
    assert learning(mobilenet[0]) == {"13", "14", "15", "16"}


def test_a_builder_takes_its_classes_from_the_weights_and_freezes_what_was_trained(tmp_path):
    name, head = (
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        detection.faster_rcnn.FastRCNNConvFCHead((256, 7, 7), [1], [1024]),
    )
    source = models.get_model(name, weights_backbone=None, num_classes=3, box_head=head)
    danlu.save(source.state_dict(), path := tmp_path / "model.pt")
    model = models.get_model(name, weights=path, box_head=head)
    assert_same(model.roi_heads.box_predictor.cls_score.weight, source.roi_heads.box_predictor.cls_score.weight)
    assert isinstance(model.backbone.body["0"][1], ops.FrozenBatchNorm2d)
    assert learning(model.backbone.body) == {str(block) for block in range(7, 17)}
    with pytest.raises(ValueError, match="for 3 classes, but num_classes is 5"):
        models.get_model(name, weights=path, num_classes=5)


def test_the_example_trains_scores_and_draws(tmp_path):
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (tmp_path / folder).mkdir(parents=True)
    for name, boxes in {"a": [(4, 4, 24, 22), (9, 9, 9, 9)], "b": []}.items():
        Image.new("RGB", (48, 32), "pink").save(tmp_path / f"JPEGImages/{name}.jpg")
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        things = "".join(f"<object><name>cell</name><bndbox>{corners.format(*box)}</bndbox></object>" for box in boxes)
        (tmp_path / f"Annotations/{name}.xml").write_text(f"<annotation>{things}</annotation>")
    (tmp_path / "ImageSets/Main/all.txt").write_text("a\nb\n")
    options = "--train all --test all --weights none --epochs 2 --size 32".split()
    command = [sys.executable, Path(__file__).parents[4] / "examples/detect.py", tmp_path, *options]
    result = subprocess.run([*command, "--out", tmp_path / "out"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "a.jpg: leaving out the box [9.0, 9.0, 9.0, 9.0]" in result.stdout and "AP50" in result.stdout
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.png", "b.png", "model.pt"]


@pytest.mark.parametrize(("spoil", "message"), [(lambda x: x * 255, "0 and 1"), (lambda x: x.mT, "another size")])
def test_masks_that_cannot_be_meant_get_a_warning(spoil, message):
    images, targets = scenes(danlu, [2])
    with pytest.warns(UserWarning, match=message):
        small(masks=True)(images, [targets[0] | {"masks": spoil(targets[0]["masks"])}])
