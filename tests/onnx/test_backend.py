import re
import warnings

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from danlu.onnx import backend  # noqa: E402

# The node tests of this release of onnx that fail, by cause.
RELEASE = "1.24"
KNOWN_FAILURES = {
    "elements of less than a byte": r"(cast|castlike|quantizelinear|dequantizelinear)_.*(int4|int2|float4e2m1)",
    "strings": r"string_|strnormalizer_|regex_|equal_string|tfidfvectorizer_",
    "other domains": r"ai_onnx_ml_|adagrad|adam|(nesterov_)?momentum",
    "missing": r"dequantizepacked_|image_decoder_|melweightmatrix|roialign_mode_max|scan_sum",
    "expect NumPy's random numbers": r"bernoulli|training_dropout(_default)?(_mask)?$",
    "ask for more digits than log(sum(exp)) has": r"logsoftmax_small_log_probability|sce_small_loss",
    "expect NumPy's rounding error, 2e-7, where the exact answer and ours are 0": r"dft_inverse(_opset19)?$",
    "one unit of float16 off": r"attention_.*fp16_expanded",
    "ONNX Runtime agrees with us": r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "ONNX's comparison fails on a scalar in a sequence": r"loop16_seq_none",
}


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def test_nine_in_ten_of_onnxs_node_tests_pass_and_the_rest_fail_for_known_reasons():
    if not onnx.__version__.startswith(RELEASE):
        pytest.skip(f"the list of failures is that of onnx {RELEASE}")
    from onnx.backend.test.loader import load_model_tests
    from onnx.backend.test.runner import Runner

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # making the cases overflows on purpose
        cases = load_model_tests(kind="node")
    failures = {}
    for case in cases:
        try:
            prepared = backend.prepare(case.model)
            for inputs, outputs in case.data_sets:
                Runner.assert_similar_outputs(arrays(outputs), prepared.run(arrays(inputs)), case.rtol, case.atol)
        except Exception as error:
            failures[case.name] = repr(error)
    known = re.compile(f"test_({'|'.join(KNOWN_FAILURES.values())})", re.IGNORECASE)
    assert {name: error for name, error in failures.items() if not known.match(name)} == {}
    assert len(failures) < len(cases) / 10


def test_a_single_node_runs_and_its_outputs_have_names():
    node, x = onnx.helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert backend.run_node(node, [x], outputs_info=[(np.float32, (1, 2, 2))])["y"].max() == 0.5
    assert backend.run_node(node, {"x": x}, opset_version=11)[0].max() == 0.25
    with pytest.raises(ValueError, match="outputs_info"):
        backend.run_node(node, [x], outputs_info=[(np.float32, (4,))])


def test_the_backend_says_what_it_cannot_run():
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) {{ y = {}(x) }}'
    assert backend.is_compatible(onnx.parser.parse_model(text.format("Relu")))
    assert not backend.is_compatible(onnx.parser.parse_model(text.format("Conjure")))
    with pytest.raises(ValueError, match="not on 'CUDA'"):
        backend.prepare(onnx.parser.parse_model(text.format("Relu")), "CUDA")
