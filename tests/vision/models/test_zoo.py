import json
import pickle

import numpy as np
import pytest
from support import zoo_cases

import danlu
from danlu import nn
from danlu.vision import models
from danlu.vision.models._utils import IntermediateLayerGetter

RECORDED = json.loads(zoo_cases.RECORDED.read_text())


@pytest.mark.parametrize("name", RECORDED["layouts"])
def test_a_model_has_the_names_shapes_and_settings_of_its_namesake(name):
    assert zoo_cases.layout(danlu, models.get_model, name) == RECORDED["layouts"][name]


@pytest.mark.parametrize("case", zoo_cases.RUNS)
def test_a_model_has_the_output_and_gradients_of_its_namesake(case):
    found, expected = zoo_cases.results(danlu, models.get_model, case), RECORDED["results"][case]
    np.testing.assert_allclose(found[:5], expected[:5], atol=1e-4 * np.abs(expected[:5]).max())
    np.testing.assert_allclose(found[5:], expected[5:], rtol=5e-3)  # One ReLU may flip by rounding.


@pytest.mark.parametrize("name", zoo_cases.SEEDED)
def test_a_seed_gives_torchvisions_initial_weights(name):
    assert zoo_cases.initial(danlu, models.get_model, name) == pytest.approx(RECORDED["initial"][name], abs=1e-4)


def test_the_enums_name_torchvisions_files_and_preprocessing():
    found = {name: zoo_cases.published(models.get_model_weights(name)) for name in RECORDED["published"]}
    assert found == RECORDED["published"]
    images = zoo_cases.preprocessed(danlu, models.EfficientNet_B0_Weights.DEFAULT)
    np.testing.assert_allclose(images, RECORDED["preprocessed"], atol=1e-4)


def test_positions_are_resampled_as_torchvision_does():
    np.testing.assert_allclose(zoo_cases.resampled(danlu, models), RECORDED["resampled"], atol=1e-5)


def test_models_are_found_by_pattern_and_a_misspelt_name_gets_advice():
    assert models.list_models(models, include=["vgg1[19]*", "unet"], exclude="*_bn") == ["unet", "vgg11", "vgg19"]
    assert all(getattr(models, name) is models.get_model_builder(name.upper()) for name in models.list_models(models))
    assert pickle.loads(pickle.dumps(models.resnet18)) is models.resnet18
    with pytest.raises(ValueError, match="Did you mean resnet18"):
        models.get_model("resnet_18")


def test_a_model_from_timm_gives_features_without_classes():
    with danlu.device("meta"):
        model, x = models.dpn68(num_classes=0, in_chans=1), danlu.empty(2, 1, 64, 64)
        assert (model.forward_features(x).shape, model(x).shape) == ((2, 832, 2, 2), (2, 832))


def test_a_zero_initialised_residual_branch_passes_its_input_on():
    model, x = models.ResNet(models.resnet.BasicBlock, [1] * 4, zero_init_residual=True), danlu.rand(2, 64, 3, 3)
    assert danlu.equal(model.layer1(x), x)


def test_vit_names_the_size_that_it_takes():
    model = models.VisionTransformer(
        8, 4, 1, 1, 4, 4, conv_stem_configs=[models.vision_transformer.ConvStemConfig(2, 3, 4)]
    )
    assert model(danlu.rand(2, 3, 8, 8)).shape == (2, 1000)
    with pytest.raises(AssertionError, match=r"\(N, 3, 8, 8\)"):
        model(danlu.rand(2, 3, 8, 12))


def test_inner_layers_are_returned_under_new_names_and_later_ones_dropped():
    getter = IntermediateLayerGetter(nn.Sequential(nn.ReLU(), nn.Tanh(), nn.Sigmoid()), {"1": "b", "0": "a"})
    x = danlu.tensor([-1.0, 1.0])
    assert {key: y.tolist() for key, y in getter(x).items()} == {"a": [0, 1], "b": x.relu().tanh().tolist()}
    assert list(getter) == ["0", "1"]
    with pytest.raises(ValueError, match="'9'"):
        IntermediateLayerGetter(getter, {"9": "a"})


@pytest.mark.parametrize("size", [12, 28, 32])
def test_lenet_takes_digits_of_several_sizes(size):
    assert models.lenet()(danlu.rand(2, 1, size, size)).shape == (2, 10)


@pytest.mark.parametrize("size", [(8, 8), (13, 6), (1, 3)])
def test_unet_scores_every_pixel_of_any_image_with_all_its_parameters(size):
    model = models.unet(num_classes=3, in_chans=1, width=2, depth=2)
    scores = model(danlu.rand(2, 1, *size))
    scores.sum().backward()
    assert scores.shape == (2, 3, *size)
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("channels", [3, 5])
def test_pointnet_takes_clouds_of_any_size_in_any_order(channels):
    danlu.manual_seed(0)
    model = models.pointnet(num_classes=4, in_chans=channels)
    clouds = [danlu.randn(channels, size) for size in (1, 7, 30)]
    assert model(clouds, return_penalty=True)[1].item() == 0
    for alignment in (model.input_transform, model.feature_transform):
        nn.init.normal_(alignment.matrix.weight, std=0.1)
    together, penalty = model.eval()(clouds, return_penalty=True)
    alone = danlu.cat([model(cloud.flip(1).repeat(1, 2)[None]) for cloud in clouds])
    danlu.testing.assert_close(together, alone, atol=1e-4, rtol=1e-4)
    assert penalty > 0 and not danlu.allclose(together[0], together[1])


@pytest.mark.parametrize("points", [danlu.ones(2, 9, 3), danlu.ones(2, 3, 0), [danlu.ones(3, 2), danlu.ones(3, 0)], []])
def test_pointnet_refuses_what_is_no_cloud(points):
    with danlu.device("meta"), pytest.raises(ValueError, match="PointNet"):
        models.pointnet()(points)
