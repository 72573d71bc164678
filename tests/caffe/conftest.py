import pytest
from support.caffe_files import caffemodel

from danlu import caffe


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes net.prototxt and perhaps net.caffemodel, from text, arrays or bytes, and loads them."""
    pytest.importorskip("google.protobuf")
    monkeypatch.chdir(tmp_path)

    def written(text, weights=None):
        (tmp_path / "net.prototxt").write_bytes(text if isinstance(text, bytes) else text.encode())
        if weights is None:
            return caffe.load("net.prototxt")
        (tmp_path / "net.caffemodel").write_bytes(weights if isinstance(weights, bytes) else caffemodel(weights))
        return caffe.load("net.prototxt", tmp_path / "net.caffemodel")

    return written
