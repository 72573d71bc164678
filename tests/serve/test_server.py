import gzip
import io
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import tritonclient.http as triton
from click.testing import CliRunner
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from support.browser import chromium, text_once
from support.servers import serving

import danlu
from danlu import nn
from danlu._cli import main
from danlu.training._classifier import load_classifier

LABELS = ['<b>"red"', "蓝"]


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 3)

    def forward(self, ids, scale):
        y = self.table(ids).sum(1) * scale
        return y, y.argmax(1)


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    danlu.manual_seed(0)
    model, path = Lookup(), tmp_path_factory.mktemp("models") / "lookup.onnx"
    example, axes = (danlu.zeros(2, 4).long(), danlu.ones(2, 1)), ({0: "n", 1: "t"}, {0: "n"})
    danlu.onnx.export(model, example, path, output_names=["y", "best"], dynamic_shapes=axes)
    return model, path


@pytest.fixture(scope="module")
def server(lookup):
    with serving(lookup[1], "--max-body", "5000") as running:
        yield running


INFER = "/v2/models/lookup/infer"


def request(tokens=(1, 2), **changes):
    ids = {"name": "ids", "datatype": "INT64", "shape": [1, len(tokens)], "data": list(tokens), **changes}
    return {"inputs": [ids, {"name": "scale", "datatype": "FP32", "shape": [1, 1], "data": [[2]]}]}


def expected(lookup, ids):
    return lookup[0](danlu.tensor([list(ids)]), danlu.tensor([[2.0]]))[0].detach().numpy()


def test_the_server_is_on_loopback_and_named_after_its_file(server):
    assert server.greeting.startswith("Serving lookup at http://127.0.0.1:")
    assert server.ask("/v2/models/other/ready")[0] == server.ask("/v2/models/lookup/versions/2")[0] == 404
    assert server.ask("/nowhere") == (404, {"error": "there is no route for GET /nowhere."})


@pytest.mark.parametrize(("binary", "compression"), [(True, None), (False, None), (True, "gzip"), (False, "deflate")])
def test_tritonclient_works(server, lookup, binary, compression):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("lookup", "1")
        assert client.get_server_metadata()["name"] == "danlu"
        assert client.get_model_metadata("lookup")["inputs"][0] == {
            "name": "ids",
            "datatype": "INT64",
            "shape": [-1, -1],
        }
        assert client.get_model_config("lookup")["input"][0]["data_type"] == "TYPE_INT64"
        scale, ids = triton.InferInput("scale", [1, 1], "FP32"), triton.InferInput("ids", [1, 3], "INT64")
        scale.set_data_from_numpy(np.full((1, 1), 2, np.float32), binary)
        ids.set_data_from_numpy(np.array([[4, 5, 6]]), binary)
        result = client.infer("lookup", [scale, ids], request_id="7", request_compression_algorithm=compression)
        np.testing.assert_allclose(result.as_numpy("y"), y := expected(lookup, [4, 5, 6]), 1e-5)
        assert result.as_numpy("best").tolist() == [y.argmax()] and result.get_response()["id"] == "7"
        chosen = client.infer("lookup", [scale, ids], outputs=[triton.InferRequestedOutput("y", binary)])
        assert chosen.as_numpy("best") is None and chosen.as_numpy("y").shape == (1, 3)
        with pytest.raises(triton.InferenceServerException, match=r"\['scale'\] are missing"):
            client.infer("lookup", [ids])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "no JSON"),
        (b"\xff\xfe\xfd", "no JSON"),
        ("[" * 4000, "no JSON"),
        ([], "must be a JSON object"),
        ({}, "'inputs' of the request must be an array, but is missing"),
        ({"inputs": [3]}, "must be an object"),
        (request(name="x"), "'x' is none of them"),
        (request(datatype="FP32"), "must have the datatype INT64"),
        (request(shape=[2]), "must have the shape [-1, -1], but has [2]"),
        (request(shape=[1, -2]), "a list of sizes"),
        (request(shape=[1, 3]), "takes 3 values, but has 2"),
        (request(data=[[1], [2]]), "nested as [2, 1]"),
        (request(data=[[1], []]), "differ in length"),
        (request(data=[1, 2.5]), "must be integers, but has 2.5"),
        (request(data=[1, "2"]), "must be integers"),
        (request(data=[1, 2**70]), "outside the range of INT64"),
        (request(parameters={"binary_data_size": 16}), "takes 16 bytes, but announces 16 and has 0"),
        ({**request(), "outputs": [{"name": "z"}]}, "'z' is none of them"),
        (request([1, 99]), "the model cannot run on these inputs"),
    ],
)
def test_a_bad_request_gets_400_and_the_cause(server, body, cause):
    status, answer = server.ask(INFER, body)
    assert status == 400 and cause in answer["error"]


def test_an_error_in_a_replayed_model_names_no_file_of_the_server(server):
    assert all(server.ask(INFER, request([1, 2, 3, 4, 5]))[0] == 200 for _ in range(12))
    status, answer = server.ask(INFER, request([1, 2, 3, 4, 99]))
    assert (status, "99" in answer["error"], ".py" in answer["error"]) == (400, True, False)


def test_a_byte_order_mark_is_fine(server):
    assert server.ask(INFER, json.dumps(request()).encode("utf-8-sig"))[0] == 200


def begun(server, length):
    """A request whose body has yet to be sent."""
    connection = socket.create_connection(("127.0.0.1", server.port), 60)
    connection.sendall(
        f"POST {INFER} HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\nExpect: 100-continue\r\n\r\n".encode()
    )
    return connection


def test_an_oversized_body_gets_413_before_it_is_read(server):
    with begun(server, 10**12) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    assert server.ask(INFER, iter([b" " * 3000] * 2))[0] == 413
    assert server.ask(INFER, gzip.compress(b" " * 10**6), {"Content-Encoding": "gzip"})[0] == 413


def test_concurrent_requests_get_their_own_answers_and_are_counted(server, lookup):
    def counts():
        families = text_string_to_metric_families(server.ask("/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == "danlu_requests_total"]
        return {sample.labels["status"]: sample.value for sample in samples}

    before, sent = counts(), [[n % 11, n % 7, 3][: 2 + n % 2] for n in range(66)]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda ids: server.ask(INFER, request(ids)), sent))
    for ids, (status, answer) in zip(sent, answers, strict=True):
        assert status == (400 if 10 in ids else 200)
        if status == 200:
            np.testing.assert_allclose([answer["outputs"][0]["data"]], expected(lookup, ids), 1e-5)
    assert [counts()[status] - before.get(status, 0) for status in ("200", "400")] == [60, 6]


def test_a_full_queue_gets_503_and_a_stop_finishes_what_was_accepted(lookup):
    body = json.dumps(request()).encode()
    with serving(lookup[1], "--max-queue", "1") as server, begun(server, len(body)) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 100")
        status, answer = server.ask(INFER, request())
        assert status == 503 and "queue is full" in answer["error"]
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            for _ in range(600):
                server.ask("/v2/health/live")
                time.sleep(0.05)
        connection.sendall(body)
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        assert server.process.wait(60) == 0


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("classifier")
    for label, colour in zip(LABELS, ("red", "blue"), strict=True):
        (root / "pictures" / label).mkdir(parents=True)
        for n in range(3):
            Image.new("RGB", (20 + n, 20), colour).save(root / "pictures" / label / f"{n}.png")
    options = ["--model", "squeezenet1_1", "--no-pretrained", "--size", "32", "--epochs", "1"]
    result = CliRunner().invoke(main, ["train", str(root / "pictures"), "--out", str(root / "my run"), *options])
    assert result.exit_code == 0, result.output
    assert CliRunner().invoke(main, ["export", str(root / "my run"), str(root / "my run.onnx")]).exit_code == 0
    return root / "my run"


def encoded(picture):
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_an_exported_run_carries_its_preprocessing_and_classes(run):
    classifier, x = load_classifier(run), danlu.randn(3, 3, 32, 32)
    details = json.loads(onnx.load(f"{run}.onnx").metadata_props[0].value)
    assert details["classes"] == LABELS and details["preprocessing"] == vars(classifier.preprocessing)
    logits = onnxruntime.InferenceSession(f"{run}.onnx").run(["logits"], {"images": x.numpy()})[0]
    np.testing.assert_allclose(logits, classifier.model(x).detach().numpy(), 1e-3, 1e-5)


@pytest.mark.parametrize("suffix", ["", ".onnx"])
def test_a_run_and_its_export_classify_images_behind_a_token(run, suffix):
    picture, path, key = (
        Image.new("RGB", (40, 30), "red"),
        "/v2/models/my%20run/classify",
        {"Authorization": "Bearer s3"},
    )
    probabilities = load_classifier(run).probabilities([picture])[0]
    with serving(f"{run}{suffix}", "--token", "s3", "--max-pixels", "2000") as server:
        assert (
            server.ask(path, encoded(picture))[0]
            == server.ask("/metrics", None, {"Authorization": "Bearer s"})[0]
            == 401
        )
        assert server.ask("/v2/health/ready")[0] == 200 and "my run" not in server.ask("/")[1]
        status, answer = server.ask(path, encoded(picture), key)
        assert status == 200 and answer["label"] == LABELS[int(probabilities.argmax())]
        assert answer["probability"] == pytest.approx(float(probabilities.max()), abs=1e-4)
        form = (
            b'--x\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n'
            + encoded(picture)
            + b"\r\n--x--\r\n"
        )
        assert server.ask(path, form, {**key, "Content-Type": "multipart/form-data; boundary=x"}) == (200, answer)
        assert server.ask(path, encoded(Image.new("L", (50, 50)))[:60], key)[0] == 413  # by its header alone
        assert server.ask(path, encoded(picture)[:60], key)[0] == server.ask(path, b"text", key)[0] == 400
        with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
            images = triton.InferInput("images", [1, 3, 32, 32], "FP32").set_data_from_numpy(
                np.ones((1, 3, 32, 32), "f")
            )
            best = client.infer(
                "my run", [images], outputs=[triton.InferRequestedOutput("logits", class_count=2)], headers=key
            )
            assert sorted(text.decode().split(":", 2)[2] for text in best.as_numpy("logits")[0]) == LABELS


def test_the_page_asks_for_the_token_and_shows_labels_as_text(run):
    with chromium() as driver, serving(run, "--token", "s3") as server:
        driver.get(f"http://127.0.0.1:{server.port}/")
        assert "token" in text_once(driver, "error", bool)
        driver.find_element("id", "token").send_keys("s3\n")
        text_once(driver, "name", "my run".__eq__)
        driver.find_element("id", "file").send_keys(str(run.parent / "pictures" / LABELS[1] / "0.png"))
        assert all(label in text_once(driver, "predictions", bool) for label in LABELS)
        driver.find_element("tag name", "summary").click()
        driver.find_element("id", "send").click()
        assert json.loads(text_once(driver, "response", bool))["outputs"][0]["shape"] == [1, 2]


def test_a_start_that_fails_says_why_in_one_sentence(server, lookup, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(lookup[1].read_bytes()[:100])
    for arguments, cause in [
        ([tmp_path / "none", "--port", 0], "does not exist"),
        ([tmp_path / "cut.onnx", "--port", 0], "is no ONNX model"),
        ([lookup[1], "--port", server.port], "cannot listen on port"),
        ([lookup[1], "--token", ""], "the token must be"),
    ]:
        result = CliRunner().invoke(main, ["serve", *map(str, arguments)])
        assert result.exit_code == 1 and cause in result.output and result.output.count("\n") == 1
