import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import danlu
from danlu import nn
from danlu.training import TensorBoard
from danlu.utils.tensorboard import SummaryWriter

pytest.importorskip("tensorboardX")
reading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


def read(folder):
    return reading.EventAccumulator(str(folder)).Reload()


def test_tensorboard_reads_what_was_added_without_a_flush(tmp_path):
    writer = SummaryWriter(tmp_path)
    writer.add_scalar("training loss (%)", danlu.tensor([0.5], requires_grad=True), danlu.tensor(3))
    writer.add_scalar("exact", 0.1, 1, new_style=True, double_precision=True)
    writer.add_scalars("a/b", {"c": 2}, 1)
    writer.add_histogram("the weights", danlu.arange(10.0).bfloat16(), 1)
    writer.add_histogram_raw("raw", 0, 1, 2, 1, 1, danlu.tensor([0.5, 1]), [1, 1])
    writer.add_image("picture", danlu.tensor([[[-1.0, 0.5, 2.0]]]))
    writer.add_images("grid", danlu.zeros(3, 3, 2, 2, dtype=danlu.uint8))
    writer.add_image_with_boxes("boxes", danlu.zeros(3, 30, 30), danlu.tensor([[2, 2, 25, 25]]), labels=["x"])
    writer.add_video("film", danlu.rand(2, 3, 1, 4, 4))
    writer.add_audio("tone", danlu.zeros(1, 50))
    writer.add_text("note", "丹炉")
    writer.add_tensor("values", danlu.arange(3))
    writer.add_pr_curve("curve", danlu.tensor([0, 1]), danlu.tensor([0.2, 0.9]))
    writer.add_mesh("mesh", danlu.rand(1, 3, 3))
    writer.add_hparams({"lr": 0.1, "kind": "a"}, {"score": 1}, {"kind": ["a", "b"]}, "trial")
    found = read(tmp_path)
    assert [(event.step, event.value) for event in found.Scalars("training loss (%)")] == [(3, 0.5)]
    assert list(found.Tensors("exact")[0].tensor_proto.double_val) == [0.1]
    assert (read(tmp_path / "a_b_c").Scalars("a/b")[0].value, read(tmp_path / "trial").Scalars("score")[0].value) == (
        2,
        1,
    )
    assert [found.Histograms(tag)[0].histogram_value.sum for tag in ("the weights", "raw")] == [45, 1]
    pictures = {
        tag: Image.open(io.BytesIO(found.Images(tag)[0].encoded_image_string)) for tag in found.Tags()["images"]
    }
    assert np.asarray(pictures["picture"])[0, :, 0].tolist() == [0, 127, 255]
    assert (pictures["grid"].size, pictures["film"].n_frames, pictures["boxes"].getpixel((10, 2))[0]) == (
        (6, 2),
        3,
        255,
    )
    assert found.Audio("tone")[0].length_frames == 50
    assert found.Tensors("note/text_summary")[0].tensor_proto.string_val[0].decode() == "丹炉"
    assert {"values", "curve", "mesh_1"} <= set(found.Tags()["tensors"])


def test_a_summary_of_tensorboards_own_class_can_be_added(tmp_path):
    from tensorboard.compat.proto.summary_pb2 import Summary

    with SummaryWriter(tmp_path) as writer:
        writer.file_writer.add_summary(Summary(value=[{"tag": "theirs", "simple_value": 2}]), 4)
    assert [(event.step, event.value) for event in read(tmp_path).Scalars("theirs")] == [(4, 2)]


def test_the_graph_is_nested_by_module_and_follows_writes(tmp_path):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True))

        def forward(self, x):
            return self.body(self.body(x)) + x

    with SummaryWriter(tmp_path) as writer:
        writer.add_graph(Block(), danlu.ones(3, 2))
    nodes = {node.name: node for node in read(tmp_path).Graph().node}
    assert all(source.partition(":")[0] in nodes for node in nodes.values() for source in node.input)
    assert nodes["Block/Sequential[body]/Linear[0]/weight"].op == "Parameter"
    assert list(nodes["Block/add"].input)[:2] == ["Block/Sequential[body]_1/ReLU[1]/relu", "input"]
    assert [size.size for size in nodes["Block/add"].attr["_output_shapes"].list.shape[0].dim] == [3, 2]


def test_embeddings_keep_one_line_for_each_label(tmp_path):
    from google.protobuf import text_format
    from tensorboard.plugins.projector import ProjectorConfig

    with SummaryWriter(tmp_path) as writer:
        for _ in range(2):
            writer.add_embedding(danlu.eye(3), ["a\tb\n", "", danlu.tensor(7)], danlu.rand(3, 1, 2, 4), 5, '../"é"')
    (entry,) = text_format.Parse((tmp_path / "projector_config.pbtxt").read_text("utf-8"), ProjectorConfig()).embeddings
    assert (entry.tensor_name, list(entry.sprite.single_image_dim)) == ('../"é":00005', [4, 2])
    assert (tmp_path / entry.metadata_path).read_text().splitlines() == ["a\\tb\\n", "''", "7"]
    assert (np.loadtxt(tmp_path / entry.tensor_path) == np.eye(3)).all()
    assert Image.open(tmp_path / entry.sprite.image_path).size == (8, 4)


def test_a_resumed_run_logs_each_step_once(tmp_path):
    from support.noisy_run import Trip, train

    with pytest.raises(ZeroDivisionError):
        train(tmp_path, "plain", [TensorBoard(every=1), Trip("on_step_end:9", lambda: 1 / 0)], epochs=2)
    _, history = train(tmp_path, "plain", [TensorBoard(every=1, histograms=True)], epochs=2)
    found = read(tmp_path / "tensorboard")
    assert [event.step for event in found.Scalars("step/loss")] == list(range(1, 13))
    assert [event.value for event in found.Scalars("epoch/val_loss")] == pytest.approx([e["val_loss"] for e in history])
    assert "1.weight" in found.Tags()["histograms"]


def test_writing_does_not_import_pytorch(tmp_path):
    program = "import danlu, sys; danlu.utils.tensorboard.SummaryWriter(sys.argv[1]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "False\n"
