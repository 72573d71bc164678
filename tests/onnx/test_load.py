import copy
import pickle
import weakref

import numpy as np
import pytest

import danlu

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def draw(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def parsed(text, opset=17, functions="", **stored):
    header = f'<ir_version: 8, opset_import: ["": {opset}, "own": 1]>'
    model = onnx.parser.parse_model(f"{header} g {text} {functions}")
    for name, value in stored.items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


@pytest.fixture
def load(tmp_path):
    def written(model):
        (tmp_path / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        return danlu.onnx.load(tmp_path / "model.onnx")

    return written


@pytest.fixture
def agrees(load):
    """Checks a model against ONNX Runtime, in eager mode and replayed, and returns the module."""

    def check(model, *inputs):
        module, options = load(model), onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        expected = session.run(None, dict(zip(module.input_names, inputs, strict=True)))
        calls, hybridized = [], danlu.hybridize(lambda *args: calls.append(1) or module(*args))
        with danlu.no_grad():
            for function in [module] + [hybridized] * 5:
                results = function(*map(danlu.tensor, inputs))
                for result, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
                    assert (result.numpy().shape, result.numpy().dtype) == (wanted.shape, wanted.dtype)
                    np.testing.assert_allclose(result.numpy(), wanted, rtol=1e-4, atol=1e-4)
        assert len(calls) <= 3
        return module

    return check


def kinds(module):
    return [node.kind for node in module._graph.nodes]


BLOCK = """(float[B, L, 8] x, float[B, 1, 1, L] mask) => (float[B, L, 8] y) {
    mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)  wider = Add(variance, tiny)  spread = Sqrt(wider)
    normal = Div(centred, spread)  scaled = Mul(normal, gain)  normed = Add(scaled, shift)
    product = MatMul(normed, weight)  mixed = Add(bias, product)
    whole = Shape(x)  front = Slice(whole, zero, second)  shape = Concat<axis = 0>(front, heads)
    split = Reshape(mixed, shape)
    query = Transpose<perm = [0, 2, 1, 3]>(split)  keys = Transpose<perm = [0, 2, 3, 1]>(split)
    raw = MatMul(query, keys)  scores = Div(raw, two)  masked = Add(scores, mask)  weights = Softmax<axis = 3>(masked)
    seen = MatMul(weights, query)  back = Transpose<perm = [0, 2, 1, 3]>(seen)  h = Reshape(back, whole)
    z = Div(h, root)  e = Erf(z)  cdf = Add(e, one)  gated = Mul(h, cdf)  y = Mul(gated, half)
}"""


def block():
    numbers = {"one": 1.0, "two": 2.0, "half": 0.5, "tiny": 1e-5, "root": 2**0.5}
    weights = {"gain": draw(8), "shift": draw(8) / 2, "weight": draw(8, 8) / 3, "bias": draw(8) / 4}
    return parsed(BLOCK, 11, **numbers, **weights, zero=[0], second=[2], heads=[2, 4])


@pytest.mark.parametrize(("batch", "length"), [(1, 3), (2, 5)])
def test_a_spelled_out_transformer_block_runs_on_the_fused_kernels_at_any_size(agrees, batch, length):
    module = agrees(block(), draw(batch, length, 8), draw(batch, 1, 1, length))
    assert {"danlu.LayerNorm", "danlu.Linear", "danlu.Attention", "Gelu"} <= set(kinds(module))
    assert not {"Softmax", "Erf", "ReduceMean", "MatMul"} & set(kinds(module))


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("Softmax<axis = 3>", "Softmax<axis = 2>", "danlu.Attention"),
        ("mean = ReduceMean<axes = [-1]>", "mean = ReduceMean<axes = [1]>", "ReduceMean"),
        ("Div(h, root)", "Div(h, two)", "Erf"),
        ("(float[B, L, 8] y)", "(float[B, L, 8] y, float[B, 2, L, L] weights)", "Softmax"),
    ],
)
def test_what_only_resembles_a_fused_layer_keeps_its_meaning(agrees, old, new, kept):
    model = parsed(BLOCK.replace(old, new), 11)
    model.graph.initializer.extend(block().graph.initializer)
    assert kept in kinds(agrees(model, draw(2, 5, 8), draw(2, 1, 1, 5)))


def test_rms_norm_and_the_gelu_with_tanh_are_fused_too(agrees):
    text = """(float[2, 8] x) => (float[2, 8] y) {
        a = Pow(x, two)  b = ReduceMean(a, last)  c = Add(b, tiny)  d = Sqrt(c)  e = Reciprocal(d)  f = Mul(x, e)
        h = Mul(gain, f)  i = Pow(h, three)  j = Mul(i, little)  k = Add(h, j)  l = Mul(k, slope)  m = Tanh(l)
        n = Add(m, one)  o = Mul(h, half)  y = Mul(o, n) }"""
    numbers = {"one": 1.0, "two": 2.0, "three": 3.0, "half": 0.5, "tiny": 0.01, "little": 0.044715}
    model = parsed(text, 18, **numbers, slope=(2 / np.pi) ** 0.5, last=[-1], gain=draw(8))
    assert kinds(agrees(model, draw(2, 8))) == ["danlu.RMSNorm", "danlu.TanhGelu"]


def test_a_hybridized_training_step_is_replayed_and_learns_as_eager_mode_does(load):
    x, mask, losses = danlu.tensor(draw(2, 5, 8)), danlu.zeros(2, 1, 1, 5), []
    for wrap in (lambda step: step, danlu.hybridize):
        module, calls = load(block()).train(), []
        optimizer = danlu.optim.SGD(module.parameters(), 0.1)

        def step(x, mask, module=module, optimizer=optimizer, calls=calls):
            calls.append(1)
            optimizer.zero_grad()
            loss = module(x, mask=mask).square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        stepper = wrap(step)
        losses.append([stepper(x, mask).item() for _ in range(8)])
    assert len(calls) <= 4
    assert losses[0][-1] < 0.7 * losses[0][0]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_weights_are_parameters_but_statistics_masks_and_settings_are_not(load):
    text = """(float[N, 2, 2, 2] x) => (float[N, 2, 4, 4] y) {
        a = BatchNormalization(x, gain, shift, mean, variance)  b = Add(a, mask)  y = Resize(b, , scales) }"""
    vectors = dict.fromkeys(["gain", "shift", "mean", "variance"], np.ones(2, np.float32))
    module = load(parsed(text, **vectors, mask=np.float32([0, -np.inf]), scales=np.float32([1, 1, 2, 2])))
    assert set(dict(module.named_parameters())) == {"gain", "shift"}
    assert set(dict(module.named_buffers())) == {"mean", "variance", "mask"}


def test_weights_in_constant_nodes_are_trained_if_the_file_has_no_others(load):
    text = """(float[N, 2] x) => (float[N, 2] y) {
        w = Constant<value = float[2, 2] {1, 2, 3, 4}>()  b = Constant<value = float[2] {1, 2}>()
        a = MatMul(x, w)  y = Add(a, b) }"""
    assert set(dict(load(parsed(text)).named_parameters())) == {"w", "b"}


def test_weights_keep_their_names_even_where_those_clash_and_copies_own_theirs(load):
    names = ["layer.0.weight", "layer", "forward", "a..b", "onnx::MatMul_7"]
    model = parsed("(float[2] x) => (float[2] y) { y = Sum(x) }", **dict.fromkeys(names, draw(2)))
    model.graph.node[0].input.extend(names)
    module, x = load(model), danlu.zeros(2)
    assert set(module.state_dict()) == {"layer.0.weight", "layer_", "forward_", "a._.b", "onnx::MatMul_7"}
    twins = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    module.load_state_dict(dict.fromkeys(module.state_dict(), x))
    assert module(x).tolist() == [0, 0]
    assert all(twin(x).tolist() == pytest.approx((5 * draw(2)).tolist()) for twin in twins)


def test_writing_to_an_output_changes_no_later_call(load):
    text = "(float[2] x) => (int64[1] s, float[1, 2] v) { s = Shape(x)  v = Unsqueeze(w, zero) }"
    module = load(parsed(text, w=np.float32([1, 2]), zero=[0]))
    with danlu.no_grad():
        for output in module(danlu.zeros(2)):
            output.zero_()
    assert [output.tolist() for output in module(danlu.zeros(2))] == [[2], [[1, 2]]]


def test_an_activation_is_freed_after_its_last_use(load):
    module = load(parsed("(float[2] x) => (float[2] y) { a = Exp(x)  b = Exp(a)  c = Exp(b)  d = Exp(c)  y = Exp(d) }"))
    made, alive = [], []

    class Watching(danlu.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if getattr(function, "__name__", "") == "exp":
                made.append(weakref.ref(result))
                alive.append(sum(each() is not None for each in made))
            return result

    with Watching():
        module(danlu.zeros(2))
    assert alive == [1, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (11, 'Conv<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w)'),
        (11, 'Conv<auto_pad = "SAME_LOWER", strides = [2, 1]>(x, w)'),
        (11, "Conv<pads = [0, 1, 2, 0], dilations = [2, 1]>(x, w)"),
        (11, 'ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2]>(x, w, b)'),
        (11, "ConvTranspose<pads = [0, 1, 1, 0], strides = [2, 2], output_padding = [1, 0]>(x, w, b)"),
        (8, "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [0, 0, 1, 1]>(x)"),
        (12, "MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [2, 0, 0, 2], ceil_mode = 1>(x)"),
        (11, 'AveragePool<kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_UPPER">(x)'),
        (11, "AveragePool<kernel_shape = [3, 2], pads = [0, 1, 1, 0], count_include_pad = 1>(x)"),
        (7, 'Upsample<scales = [1.0, 1.0, 2.0, 3.0], mode = "linear">(x)'),
        (10, "Resize(x, scales)"),
        (13, 'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , scales)'),
        (13, 'Resize<mode = "linear">(x, , , sizes)'),
        (13, 'Resize<mode = "cubic">(x, , scales)'),
        (9, "Slice<starts = [1, -4], ends = [100, -1], axes = [2, 3]>(x)"),
        (9, "Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 3.0>(x)"),
        (9, 'Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], mode = "reflect">(x)'),
        (9, "Clip<min = -0.5, max = 0.5>(x)"),
        (9, "LogSoftmax(x)"),
        (9, "LRN<size = 3, alpha = 0.5>(x)"),
    ],
)
def test_the_forms_of_old_opsets_and_uneven_padding_match_onnx_runtime(agrees, opset, node):
    stored = {"w": draw(4, 4, 3, 3), "b": draw(4), "scales": np.float32([1, 1, 2, 1.5]), "sizes": [2, 4, 9, 5]}
    agrees(
        parsed(f"(float[2, 4, 6, 7] x) => (float[A, B, C, D] y) {{ y = {node} }}", opset, **stored), draw(2, 4, 6, 7)
    )


@pytest.mark.parametrize("lengths", ["", "lengths"])
@pytest.mark.parametrize(
    ("kind", "gates", "more"),
    [
        ("LSTM", 4, ""),
        ("LSTM", 4, ", input_forget = 1"),
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset = 1"),
        ("RNN", 1, ', activations = ["Relu", "LeakyRelu"], activation_alpha = [0.3, 0.3]'),
    ],
)
def test_recurrent_layers_match_onnx_runtime_in_both_directions(agrees, kind, gates, more, lengths):
    node = f'{kind}<hidden_size = 4, direction = "bidirectional"{more}>(x, w, r, b, {lengths}, h)'
    text = f"(float[5, 2, 3] x, int32[2] lengths) => (float[5, 2, 2, 4] y, float[2, 2, 4] last) {{ y, last = {node} }}"
    stored = {"w": draw(2, 4 * gates, 3), "r": draw(2, 4 * gates, 4) / 2, "b": draw(2, 8 * gates), "h": draw(2, 2, 4)}
    agrees(parsed(text, **stored), draw(5, 2, 3), np.int32([3, 5]))


def test_functions_and_control_flow_on_shapes_are_replayed_and_reach_outer_weights(agrees):
    text = """(float[N, 3] x) => (float[N, 3] y, float[N, N, 3] all) {
        shape = Shape(x)  n = Gather(shape, zero)  many = Greater(n, one)
        start = If(many) <then_branch = a () => (float[N, 3] p) { p = own.Leak<slope = 0.3>(x) },
                          else_branch = b () => (float[N, 3] q) { q = Neg(x) }>
        y, all = Loop(n, many, start) <body = c (int64 i, bool on, float[N, 3] h) => (bool still, float[N, 3] next,
            float[N, 3] item) { still = Identity(on)  next = MatMul(h, w)  item = Tanh(next) }> }"""
    function = """<domain: "own", opset_import: ["": 17]>
        Leak <slope> (v) => (u) { u = LeakyRelu<alpha: float = @slope>(v) }"""
    module = agrees(parsed(text, functions=function, zero=0, one=1, w=draw(3, 3)), draw(2, 3))
    module(danlu.ones(2, 3))[0].sum().backward()
    assert module.w.grad.abs().sum() > 0


def test_a_qdq_layer_matches_onnx_runtime(agrees):
    text = """(float[2, 3] x) => (float[2, 4] y) {
        q = QuantizeLinear(x, scale, zero)  a = DequantizeLinear(q, scale, zero)
        b = DequantizeLinear<axis = 1>(w, scales)  y = MatMul(a, b) }"""
    stored = {"scale": 0.02, "zero": np.uint8(120), "w": (draw(3, 4) * 30).astype(np.int8), "scales": abs(draw(4))}
    assert not list(agrees(parsed(text, **stored), draw(2, 3)).parameters())


def test_nodes_in_the_wrong_order_are_sorted(load):
    assert load(parsed("(float[1] x) => (float[1] y) { y = Neg(a)  a = Abs(x) }"))(np.float32([2])).item() == -2


def test_all_unknown_operators_are_named_at_once(load):
    text = """(bool c) => (float y) { a = Conjure(c)  b = own.Vanish(a)  d = Relu<leak = 1>(b)  e = Abs<twice = 1>(d)
        y = If(c) <then_branch = t () => (float p) { p = Levitate(e) },
                   else_branch = f () => (float q) { q = Neg(e) }> }"""
    with pytest.raises(NotImplementedError, match=r"Abs with twice, Conjure, Levitate, Relu with leak, own\.Vanish\."):
        load(parsed(text))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [("y = Add(x, z)", "gives 'z'"), ("y = Add(x)", "lacks b"), ("a = Neg(y)  y = Neg(a)", "its own output")],
)
def test_a_miswired_graph_is_refused(load, nodes, message):
    with pytest.raises(ValueError, match=message):
        load(parsed(f"(float[1] x) => (float[1] y) {{ {nodes} }}"))


def test_a_file_that_is_cut_anywhere_or_foreign_gets_a_clear_error(load):
    model = parsed("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=draw(2))
    del model.opset_import[1]
    whole = model.SerializeToString()
    for data in [whole[:end] for end in range(len(whole))] + [b"name: 'caffe'\n", pickle.dumps({"a": 1})]:
        with pytest.raises(ValueError, match=r"model\.onnx is no ONNX model"):
            load(data)
    with pytest.raises(ValueError, match="zip archive"):
        load(b"PK\x03\x04 and so on")


def test_a_wrong_call_names_the_input_or_the_node(load):
    module = load(parsed("(float[N, 2] x, float[M, 2] z) => (float[N, 2] y) { y = Add(x, z) }"))
    x = danlu.ones(2, 2)
    with pytest.raises(TypeError, match="'w' is none of them and 'z' is missing"):
        module(x, w=x)
    with pytest.raises(TypeError, match=r"'z' must be torch\.float32"):
        module(x, x.long())
    with pytest.raises(RuntimeError, match=r"'z' must have the shape \(M, 2\), but has \(2, 3\)"):
        module(x, danlu.ones(2, 3))
    with pytest.raises(RuntimeError, match="in the Add node 'y'"):
        module(x, danlu.ones(3, 2))


def test_external_data_is_read_from_the_models_folder_only(tmp_path):
    def load(location, length=8):
        model = parsed("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=draw(2))
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], str(location), 4, length)
        model.graph.initializer[0].ClearField("raw_data")
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return danlu.onnx.load(folder / "model.onnx")

    (folder := tmp_path / "model").mkdir()
    for place in (folder, tmp_path):
        (place / "data").write_bytes(np.float32([1, 2, 3]).tobytes())
    (folder / "link").symlink_to(tmp_path / "data")
    assert load("data").w.tolist() == [2, 3]
    for location in ("../data", tmp_path / "data", "link"):
        with pytest.raises(ValueError, match="outside the model's folder"):
            load(location)
    with pytest.raises(ValueError, match="cut short"):
        load("data", 12)
    with pytest.raises(FileNotFoundError, match="'gone', is missing"):
        load("gone")


def test_a_model_and_its_data_may_be_links_into_one_store(tmp_path):
    (store := tmp_path / "blobs").mkdir()
    (folder := tmp_path / "snapshot").mkdir()
    model = parsed("(float[2] x) => (float[2] y) { y = Add(x, w) }", w=draw(2))
    onnx.save(model, store / "model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for name in ("model.onnx", "data"):
        (folder / name).symlink_to(store / name)
    assert danlu.onnx.load(folder / "model.onnx").w.tolist() == draw(2).tolist()
