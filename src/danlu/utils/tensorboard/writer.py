"""`SummaryWriter`."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from danlu import nn
from danlu.utils.tensorboard._events import EventFile, library
from danlu.utils.tensorboard._graph import graph_of
from danlu.utils.tensorboard._media import array_of, film, pixels_of, sound
from danlu.utils.tensorboard._projector import write_embedding
from danlu.utils.tensorboard.summary import hparams

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["SummaryWriter"]

Step = int | None
Time = float | None

_EDGES = 1e-12 * 1.1 ** np.arange(774)  # each a tenth above the last, up to 1e20
_TENSOR_FIELDS = {"f": ("DT_DOUBLE", "double_val"), "b": ("DT_BOOL", "bool_val")} | dict.fromkeys(
    "iu", ("DT_INT64", "int64_val")
)


class SummaryWriter:
    """Writes what TensorBoard shows into `log_dir`, by default runs/<time>_<host><comment>.

    Events from `purge_step` on that earlier writers left there are hidden. Each event is written at once, so
    `max_queue` and `flush_secs`, which bound how long one may wait, are always met.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        default = os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}")
        self.log_dir = os.fspath(log_dir or default)
        if "://" in self.log_dir:
            raise NotImplementedError(f"SummaryWriter: it writes to local folders, not to {self.log_dir}.")
        self.purge_step, self.max_queue, self.flush_secs = purge_step, max_queue, flush_secs
        self.filename_suffix = filename_suffix
        self._files: dict[str, EventFile] = {}
        self._encode = library("summary")
        main = self._file()
        if purge_step is not None:
            main.write(purge_step, session_log={"status": "START"})

    def get_logdir(self) -> str:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Step = None,
        walltime: Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """One point of a curve. With `new_style` it is stored as a tensor, which may have `double_precision`."""
        value = _number(tag, scalar_value)
        fields: dict[str, Any] = {"simple_value": value}
        if new_style:
            kind, field = ("DT_DOUBLE", "double_val") if double_precision else ("DT_FLOAT", "float_val")
            fields = {"tensor": {"dtype": kind, field: [value]}, "metadata": _plugin("scalars")}
        self._file().write(global_step, walltime, summary=_summary(tag, **fields))

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Step = None, walltime: Time = None
    ) -> None:
        """Several curves in one chart. Each is a run of its own, in a subfolder."""
        for tag, value in tag_scalar_dict.items():
            file = self._file(f"{main_tag}_{tag}".replace("/", "_"))
            file.write(global_step, walltime, summary=_summary(main_tag, simple_value=_number(tag, value)))

    def add_tensor(self, tag: str, tensor: Any, global_step: Step = None, walltime: Time = None) -> None:
        """All the values of a real tensor, stored in 64 bits."""
        array = array_of(tensor)
        if array.dtype.kind not in _TENSOR_FIELDS:
            raise NotImplementedError(f"add_tensor: {array.dtype} tensors are not implemented.")
        kind, field = _TENSOR_FIELDS[array.dtype.kind]
        shape = {"dim": [{"size": size} for size in array.shape]}
        stored = {"dtype": kind, "tensor_shape": shape, field: array.ravel().tolist()}
        self._file().write(global_step, walltime, summary=_summary(tag, tensor=stored, metadata=_plugin("tensor")))

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Step = None,
        bins: Any = "tensorflow",
        walltime: Time = None,
        max_bins: int | None = None,
    ) -> None:
        """`bins` is what `numpy.histogram` takes, or "tensorflow" for bins that widen away from zero."""
        if isinstance(bins, str) and bins == "tensorflow":
            bins = np.concatenate([-_EDGES[::-1], [0], _EDGES])
        self._add(tag, self._encode.histogram(tag, array_of(values), bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: float,
        max: float,
        num: int,
        sum: float,
        sum_squares: float,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        """A histogram that is counted already: the right edge and the count of each bin."""
        if len(bucket_limits) != len(bucket_counts):
            raise ValueError(f"add_histogram_raw: {len(bucket_limits)} limits do not fit {len(bucket_counts)} counts.")
        fields = [array_of(x).tolist() for x in (min, max, num, sum, sum_squares, bucket_limits, bucket_counts)]
        self._add(tag, self._encode.histogram_raw(tag, *fields), global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: Step = None, walltime: Time = None, dataformats: str = "CHW"
    ) -> None:
        """A picture of bytes, or of floats in [0, 1]. `dataformats` names its dimensions."""
        self._add(tag, self._encode.image(tag, pixels_of(img_tensor), dataformats=dataformats), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Any, global_step: Step = None, walltime: Time = None, dataformats: str = "NCHW"
    ) -> None:
        """A batch of pictures as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Step = None,
        walltime: Time = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Sequence[str] | None = None,
    ) -> None:
        """A picture with boxes (x1, y1, x2, y2) drawn on it."""
        boxes, names = array_of(box_tensor), [labels] if isinstance(labels, str) else labels
        if names is not None and len(names) != len(boxes):
            raise ValueError(f"add_image_with_boxes: there are {len(boxes)} boxes, but {len(names)} labels.")
        drawn = self._encode.image_boxes(tag, pixels_of(img_tensor), boxes, rescale, dataformats, names)
        self._add(tag, drawn, global_step, walltime)

    def add_figure(
        self, tag: str, figure: Any, global_step: Step = None, close: bool = True, walltime: Time = None
    ) -> None:
        """A matplotlib figure, or a list of them, as a picture."""
        pixels = library("utils").figure_to_image(figure, close)
        self.add_image(tag, pixels, global_step, walltime, "NCHW"[-pixels.ndim :])

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: Step = None, fps: float = 4, walltime: Time = None
    ) -> None:
        """Clips (N, T, C, H, W) as an animation."""
        self._file().write(global_step, walltime, summary=_summary(tag, image=film(vid_tensor, fps)))

    def add_audio(
        self, tag: str, snd_tensor: Any, global_step: Step = None, sample_rate: int = 44100, walltime: Time = None
    ) -> None:
        """One channel of samples in [-1, 1]."""
        self._file().write(global_step, walltime, summary=_summary(tag, audio=sound(snd_tensor, sample_rate)))

    def add_text(self, tag: str, text_string: str, global_step: Step = None, walltime: Time = None) -> None:
        """Text, which TensorBoard shows as Markdown."""
        self._file().write(global_step, walltime, summary=self._encode.text(tag, text_string))

    def add_graph(
        self, model: nn.Module, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """The operations of one forward pass in evaluation mode, nested by module. `verbose` also prints them.

        Lists and dictionaries are traced faithfully, so `use_strict_trace` has nothing to forbid.
        """
        graph = graph_of(model, () if input_to_model is None else input_to_model)
        if verbose:
            print("\n".join(f"{node.name} = {node.op}({', '.join(node.input)})" for node in graph.node))
        self._file().write(graph_def=graph.SerializeToString())

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Step = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Points (N, D) for the projector, each with a label or a row of labels, and a picture (N, C, H, W)."""
        write_embedding(Path(self.log_dir), tag, int(global_step or 0), mat, metadata, metadata_header, label_img)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        """Precision against recall, from labels of 0 or 1 and probabilities."""
        weights = None if weights is None else array_of(weights)
        curve = self._encode.pr_curve(tag, array_of(labels), array_of(predictions), num_thresholds, weights)
        self._add(tag, curve, global_step, walltime)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Step = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: Time = None,
    ) -> None:
        """Precision against recall, from the counts at each threshold."""
        if weights is not None:
            raise NotImplementedError("add_pr_curve_raw: weights cannot apply to counts. Weigh them as you count.")
        counts = true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts
        curve = self._encode.pr_curve_raw(tag, *map(array_of, (*counts, precision, recall)), num_thresholds)
        self._add(tag, curve, global_step, walltime)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: Step = None,
        walltime: Time = None,
    ) -> None:
        """Points (B, N, 3) with their colours in [0, 255], and triangles as indices."""
        parts = [None if part is None else array_of(part) for part in (vertices, colors, faces)]
        self._file().write(global_step, walltime, summary=self._encode.mesh(tag, *parts, config_dict))

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: Step = None,
    ) -> None:
        """One trial's settings and results, as a run in the subfolder `run_name`."""
        if not isinstance(hparam_dict, dict) or not isinstance(metric_dict, dict):
            raise TypeError("add_hparams: hparam_dict and metric_dict must be dictionaries.")
        summaries = hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        file = EventFile(os.path.join(self.log_dir, run_name or str(time.time())), self.filename_suffix)
        for summary in summaries:
            file.write(summary=summary)
        for name, value in metric_dict.items():
            file.write(global_step, summary=_summary(name, simple_value=_number(name, value)))
        file.close()

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
        """Charts of several tags: {category: {title: ["Multiline" or "Margin", tags]}}."""
        self._file().write(summary=self._encode.custom_scalars(layout))

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """The three tags are a value, its lower bound and its upper bound."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def flush(self) -> None:
        """Wait until the events are on the disk."""
        for file in self._files.values():
            file.flush()

    def close(self) -> None:
        """Close the files. A later event opens a new one."""
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_files"):
            self.close()

    def _get_file_writer(self) -> EventFile:
        """Lightning adds its own summaries through this name, and stable-baselines3 through `file_writer`."""
        return self._file()

    file_writer = property(_get_file_writer)

    def _file(self, subfolder: str = "") -> EventFile:
        if subfolder not in self._files:
            self._files[subfolder] = EventFile(os.path.join(self.log_dir, subfolder), self.filename_suffix)
        return self._files[subfolder]

    def _add(self, tag: str, summary: Any, step: Step, walltime: Time) -> None:
        summary.value[0].tag = tag  # tensorboardX puts underscores for spaces and signs
        self._file().write(step, walltime, summary=summary)


def _number(tag: str, value: Any) -> float:
    array = array_of(value)
    if array.size != 1:
        raise AssertionError(f"add_scalar: {tag!r} must be one number, but its shape is {array.shape}.")
    return float(array.item())


def _summary(tag: str, **fields: Any) -> dict[str, Any]:
    return {"value": [{"tag": tag, **fields}]}


def _plugin(name: str) -> dict[str, Any]:
    return {"plugin_data": {"plugin_name": name}}
