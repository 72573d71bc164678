import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from support.caffe_files import caffemodel, declared, layer

import danlu
from danlu import caffe

TWO = "inner_product_param { num_output: 2 }"
DEPLOY = declared("x", 1, 3) + layer("fc", "InnerProduct", "x", TWO)
WEIGHTS = {"fc": [np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0])]}
TRAINING = (
    layer("data", "Data", "", 'include { phase: TRAIN } data_param { source: "a#b" backend: LMDB }', "x label")
    + layer("data", "Data", "", "exclude { phase: TRAIN }", "x label")
    + layer("fc/1.a", "InnerProduct", "x", f"param {{ lr_mult: 1 }} param {{ lr_mult: 2 decay_mult: 0 }} {TWO}", "y")
    + layer("train", "ReLU", "y", "relu_param { negative_slope: 0.5 }", "y")
    + layer("accuracy", "Accuracy", "y label", "include { phase: TEST }")
    + layer("loss", "SoftmaxWithLoss", "y label", "loss_weight: 0.5")
)


def test_a_training_file_learns_with_its_solver_and_has_two_phases(load):
    danlu.manual_seed(0)
    net, x = load(TRAINING), danlu.randn(32, 4)
    Path("solver").write_text('base_lr: 1 momentum: 0.9 weight_decay: 0.001 lr_policy: "fixed" snapshot: 5')
    optimizer, schedule = caffe.load_solver("solver", net)
    assert [(group["lr"], group["weight_decay"]) for group in optimizer.param_groups] == [(1, 0.001), (2, 0)]
    for _ in range(30):
        optimizer.zero_grad()
        net.total_loss(outputs := net(x, x[:, 0] > 0)).backward()
        optimizer.step()
        schedule.step()
    assert list(outputs) == ["loss"] and net.total_loss(outputs) == outputs["loss"] / 2
    assert [name for name, _ in net.named_children()] == ["fc/1_a", "train_", "accuracy", "loss"]
    fresh = load(TRAINING)
    fresh.load_state_dict(net.state_dict())
    for twin in (net, fresh, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
        assert twin.eval()(x, x[:, 0] > 0)["accuracy"] > 0.9
    with pytest.raises(TypeError, match=r"takes the tensors \['x', 'label'\]"):
        net(x)


def test_blobs_are_shared_by_name_and_between_phases_and_gradients_can_be_stopped(load):
    twins = [layer(name, "InnerProduct", "x", f'param {{ name: "w" }} propagate_down: false {TWO}') for name in "ab"]
    forms = [layer("c", "InnerProduct", "a", f"include {{ phase: {phase} }} {TWO}") for phase in ("TRAIN", "TEST")]
    net, x = load(declared("x", 1, 3) + "".join(twins + forms)), danlu.ones(1, 3, requires_grad=True)
    assert net.a.weight is net.b.weight and net.a.bias is not net.b.bias
    assert danlu.equal(net(x)["c"], net.eval()(x)["c"])
    net(x)["c"].sum().backward()
    assert x.grad is None and net.a.weight.grad.any()


def test_rules_follow_the_files_stages_and_level(load):
    rules = {"a": 'stage: "on"', "b": 'not_stage: "on"', "c": "min_level: 2", "d": "max_level: 2"}
    layers = "".join(layer(name, "ReLU", "x", f"include {{ {rule} }}") for name, rule in rules.items())
    assert list(load('state { stage: "on" level: 1 } input: "x"\n' + layers)(danlu.ones(1))) == ["a", "d"]


@pytest.mark.parametrize(
    ("text", "old"),
    [
        (DEPLOY, False),
        (b"\xef\xbb\xbf# caf\xe9 { layer\r\n" + DEPLOY.replace("\n", " # }\r\n").encode(), True),
        (DEPLOY.encode("utf-16"), False),
        (
            f'input: "x" input_shape {{ dim: [1, 3] }}'
            f' layers {{ name: "fc" type: INNER_PRODUCT bottom: "x" top: "fc" blobs_lr: 1 {TWO} }}',
            True,
        ),
    ],
)
def test_files_of_any_age_and_editor_read_alike(load, text, old):
    net = load(text, caffemodel({"extra": [np.ones(1)], **WEIGHTS}, old))
    assert (net(danlu.ones(1, 3))["fc"].tolist(), net.input_shapes, net.training) == ([[4, 14]], {"x": (1, 3)}, False)


def test_layers_that_the_caffemodel_lacks_are_named_and_start_afresh(load):
    with pytest.warns(UserWarning, match="lacks new"):
        net = load(DEPLOY + layer("new", "InnerProduct", "fc", TWO), WEIGHTS)
    assert net.new.weight.shape == (2, 2)


def test_all_unknown_layers_are_named_at_once(load):
    text = DEPLOY + layer("a", "ROIPooling", "fc", "roi_pooling_param { pooled_w: 7 }") + layer("b", "Python", "a")
    with pytest.raises(NotImplementedError, match=r"ROIPooling \('a', line 3\), Python \('b', line 4\)"):
        load(text)


@pytest.mark.parametrize(
    ("third_line", "message"),
    [
        ('layer { name: "a" ', 'Expected "}"'),
        (layer("a", "Convolution", "fc", "convolution_param { num_outputs: 1 }"), "num_outputs"),
        (layer("a", "Convolution", "fc", "convolution_param { num_output: -1 }"), "-1"),
        (layer("a", "Convolution", "fc", "convolution_param { num_output: 1 }"), "needs a kernel_size"),
        (layer("a", "Convolution", "fc", "convolution_param { num_output: 1 kernel_size: 1 }"), r"got \(1, 2\)"),
        (layer("a", "Pooling", "fc", "pooling_param { pool: STOCHASTIC }"), "STOCHASTIC"),
        (layer("a", "ReLU", "typo"), "gives 'typo'"),
        (layer("a", "ReLU", "x fc"), "2 bottoms"),
        (layer("a", "Eltwise", "x fc"), "one shape"),
        ('layer { name: "a" }', "no type"),
    ],
)
def test_an_error_in_a_prototxt_has_its_line(load, third_line, message):
    with pytest.raises(ValueError, match=f"net.prototxt, line 3: .*{message}"):
        load(DEPLOY + third_line)


@pytest.mark.parametrize(
    ("text", "weights", "message"),
    [
        ("# nothing", None, "no layers"),
        (caffemodel(WEIGHTS), None, "no prototxt"),
        (DEPLOY, caffemodel(WEIGHTS)[:-3], "cut short"),
        (DEPLOY, DEPLOY.encode(), "no caffemodel"),
        (DEPLOY, b"", "no weights"),
        (DEPLOY, {"other": WEIGHTS["fc"]}, "for no layer"),
        (DEPLOY, {"fc": WEIGHTS["fc"][:1]}, "line 2: .*2 blobs"),
        (DEPLOY, {"fc": [np.ones((2, 4)), np.ones(2)]}, r"line 2: .*\(2, 4\).*needs \(2, 3\)"),
    ],
)
def test_a_cut_or_foreign_file_is_refused(load, text, weights, message):
    with pytest.raises(ValueError, match=message):
        load(text, weights)


def solver(net, text):
    Path("solver").write_text(f"base_lr: 2\n{text}")
    return caffe.load_solver("solver", net)


@pytest.mark.parametrize(
    ("policy", "factor"),
    [
        ('"step" stepsize: 2', 0.25),
        ('"multistep" stepvalue: 1 stepvalue: 4 stepvalue: 5', 0.25),
        ('"exp"', 0.0625),
        ('"inv" power: 2', 1 / 9),
        ('"poly" power: 2 max_iter: 5', 0.04),
        ('"sigmoid" stepsize: 2', 1 / (1 + np.exp(-1))),
    ],
)
def test_a_policy_gives_its_rate_after_four_iterations(load, policy, factor):
    optimizer, schedule = solver(load(DEPLOY), f"gamma: 0.5 lr_policy: {policy}")
    for _ in range(4):
        optimizer.step()
        schedule.step()
    assert optimizer.param_groups[0]["lr"] == pytest.approx(2 * factor)


@pytest.mark.parametrize(
    ("text", "kind", "setting", "value"),
    [
        ('type: "Adam" momentum: 0.8 momentum2: 0.9', "Adam", "betas", (0.8, 0.9)),
        ("solver_type: NESTEROV momentum: 0.5", "SGD", "nesterov", True),
        ('type: "RMSProp" rms_decay: 0.5', "RMSprop", "alpha", 0.5),
        ('type: "AdaDelta" momentum: 0.5', "Adadelta", "rho", 0.5),
        ('type: "AdaGrad" delta: 0.5', "Adagrad", "eps", 0.5),
    ],
)
def test_a_solvers_type_chooses_the_optimizer(load, text, kind, setting, value):
    optimizer, _ = solver(load(DEPLOY), f'lr_policy: "fixed" {text}')
    assert (type(optimizer).__name__, optimizer.defaults[setting]) == (kind, value)


def test_a_solver_clips_gradients_and_freezes_what_has_no_rate(load):
    net = load(DEPLOY.replace(TWO, f"param {{ lr_mult: 0 }} {TWO}"))
    optimizer, _ = solver(net, 'lr_policy: "fixed" clip_gradients: 0.25')
    net(danlu.ones(1, 3))["fc"].sum().backward()
    optimizer.step()
    assert net.fc.weight.grad is None and net.fc.bias.norm().item() == pytest.approx(0.5)


@pytest.mark.parametrize(
    "text", ['lr_policy: "cosine"', 'lr_policy: "step"', 'lr_policy: "fixed" iter_size: 2', "layer {}"]
)
def test_a_solver_that_cannot_be_obeyed_is_refused_with_its_line(load, text):
    with pytest.raises((ValueError, NotImplementedError), match="solver, line 2"):
        solver(load(DEPLOY), text)
