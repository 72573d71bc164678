import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.caffe_files import declared, layer

import danlu.onnx
from danlu import caffe

X = declared("x", 1, 2**14)


def wide(name, outputs):
    return layer(name, "InnerProduct", "x", f"inner_product_param {{ num_output: {outputs} }}")


PROTOTXTS = {
    "huge layer": (X + wide("a", 2**32 - 1), "weights"),
    "many large layers": (X + "".join(wide(f"a{n}", 2**12) for n in range(20)), "weights"),
    "huge input": (declared("x", 2**62, 2**62) + layer("a", "ReLU", "x"), "too large"),
    "endless shape": (declared("x", *[2] * 100) + layer("a", "ReLU", "x"), "32 dimensions"),
    "endless nesting": (X + "layer { " + "a { " * 5000, 'no "a"'),
}


@pytest.mark.parametrize("name", PROTOTXTS)
def test_a_hostile_prototxt_is_refused_under_the_caps(capped, tmp_path, name):
    text, cause = PROTOTXTS[name]
    (tmp_path / "net.prototxt").write_text(text)
    assert re.match(rf"ValueError: .*net\.prototxt.*{cause}", capped(caffe.load, tmp_path / "net.prototxt"))


def test_the_names_of_many_namesakes_stay_short(tmp_path):
    (tmp_path / "net").write_text(X + layer("a", "ReLU", "x", tops="x") * 50)
    names = [name for name, _ in caffe.load(tmp_path / "net").named_children()]
    assert names[:3] == ["a", "a_", "a__"] and len(names) == 50 and max(map(len, names)) < 10


def test_a_solver_with_a_rate_that_is_no_number_is_refused(tmp_path):
    (tmp_path / "net").write_text(X + wide("a", 1))
    (tmp_path / "solver").write_text('lr_policy: "fixed"\nbase_lr: nan')
    with pytest.raises(ValueError, match="line 2: base_lr is nan"):
        caffe.load_solver(tmp_path / "solver", caffe.load(tmp_path / "net"))


OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]


def model(nodes=(), functions=(), output="y", **stored):
    graph = helper.make_graph(nodes, "g", [], [helper.make_empty_tensor_value_info(output)], **stored)
    return helper.make_model(graph, opset_imports=OPSETS, functions=functions)


def nested_functions(depth, calls):
    def call(n):
        return helper.make_node(f"f{n}", [], ["y"], domain="own")

    bodies = [[call(n + 1)] * calls for n in range(depth)] + [[helper.make_node("Constant", [], ["y"], value_int=1)]]
    return model([call(0)], [helper.make_function("own", f"f{n}", [], ["y"], x, OPSETS) for n, x in enumerate(bodies)])


def external(name, size, **entries):
    pairs = [
        onnx.StringStringEntryProto(key=key, value=value) for key, value in {"location": "data", **entries}.items()
    ]
    return TensorProto(name=name, dims=[size], data_type=TensorProto.UINT8, data_location=1, external_data=pairs)


def claiming(data_type, *dims):
    return model(initializer=[TensorProto(name="y", dims=dims, data_type=data_type, raw_data=bytes(4))])


ONE = [onnx.numpy_helper.from_array(np.zeros(1, kind), "y") for kind in ("f", "q")]
DOTTED = onnx.numpy_helper.from_array(np.zeros(2, "f"), "a." * 5000)
MODELS = {
    "huge tensor": (claiming(TensorProto.FLOAT, 2**40), "far beyond"),
    "huge packed tensor": (claiming(TensorProto.INT4, 2**40), "far beyond"),
    "negative size": (claiming(TensorProto.FLOAT, -1), "negative size"),
    "huge sparse tensor": (model(sparse_initializer=[helper.make_sparse_tensor(*ONE, [2**40])]), "far beyond"),
    "huge external data": (model(initializer=[external("y", 1)]), "does not fit"),
    "doubling functions": (nested_functions(60, 2), "expand far beyond"),
    "deep functions": (nested_functions(500, 1), "nested too deeply"),
    "deep name": (model(initializer=[DOTTED], output=DOTTED.name), "100 dots"),
    "graph as a constant": (
        model(
            [
                onnx.NodeProto(
                    op_type="Constant", output=["y"], attribute=[helper.make_attribute("value", model().graph)]
                )
            ]
        ),
        "damaged",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_hostile_onnx_file_is_refused_under_the_caps(capped, tmp_path, name):
    proto, cause = MODELS[name]
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    with open(tmp_path / "data", "wb") as file:
        file.truncate(2**30 if "external" in name else 0)
    assert re.match(rf"ValueError: .*m\.onnx.*{cause}", capped(danlu.onnx.load, tmp_path / "m.onnx"))
