"""An exported model, and its file."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np

import danlu
from danlu._core.extras import import_extra
from danlu._core.tensor import Tensor
from danlu.onnx._exporting.builder import Builder, Wire
from danlu.onnx._exporting.errors import OnnxExporterError
from danlu.onnx._exporting.sizes import Varying
from danlu.serialization._save import _replacing

MOST_BYTES = 2**31 - 2**24  # of weights in one protobuf message, which leaves room for the nodes
_INLINE, _ALIGNMENT = 1024, 65536  # Smaller constants stay in the model; large ones start where a runtime can map them.


class ONNXProgram:
    """What `export` returns. It shares its weights with the model, so save it before training goes on."""

    def __init__(self, g: Builder, inputs: list[Wire], outputs: list[Wire], weights: tuple[bool, bool]) -> None:
        """`weights` says whether the model's parameters are stored, and whether they are inputs."""
        self._onnx, helper = g.onnx, g.onnx.helper
        needed, nodes = {wire.name for wire in outputs}, []
        for node in reversed(g.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                nodes.append(
                    helper.make_node(node.kind, node.inputs, node.outputs, f"node_{node.outputs[0]}", **node.attributes)
                )
        stored, as_inputs = weights
        self._arrays = {
            name: array for name, array in g.constants.items() if name in needed and (stored or name not in g.weights)
        }
        extra = {name: g.constants[name] for name in g.weights if as_inputs and name in needed}

        def described(name: str, kind: int, shape: Any) -> Any:
            return helper.make_tensor_value_info(name, kind, [repr(n) if isinstance(n, Varying) else n for n in shape])

        given, results = (
            [described(x.name, g.type_of(x.dtype), x.shape) for x in wires] for wires in (inputs, outputs)
        )
        given += [
            described(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape) for name, array in extra.items()
        ]
        opsets = [helper.make_opsetid("", g.opset)]
        self._bare = helper.make_model(
            helper.make_graph(nodes[::-1], "main", given, results),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="danlu",
            producer_version=danlu.__version__,
        )
        self._whole: Any = None

    def _is_large(self) -> bool:
        return bool(sum(array.nbytes for array in self._arrays.values()) > MOST_BYTES)

    def _describe(self, metadata: dict[str, str]) -> None:
        self._onnx.helper.set_model_props(self._bare, metadata)

    def _check(self) -> None:
        """Run ONNX's checker, with inputs in place of the large constants."""
        model, declared = self._copy(), {x.name for x in self._bare.graph.input}
        for name, array in self._arrays.items():
            if array.nbytes < _INLINE:
                model.graph.initializer.append(self._onnx.numpy_helper.from_array(array, name))
            elif name not in declared:
                kind = self._onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
                model.graph.input.append(self._onnx.helper.make_tensor_value_info(name, kind, array.shape))
        try:
            self._onnx.checker.check_model(model, full_check=True)
        except (self._onnx.checker.ValidationError, self._onnx.shape_inference.InferenceError) as error:
            raise OnnxExporterError(
                f"opset {model.opset_import[0].version} of ONNX cannot hold this model: {error}"
            ) from error

    def _copy(self) -> Any:
        model = self._onnx.ModelProto()
        model.CopyFrom(self._bare)
        return model

    @property
    def model_proto(self) -> Any:
        """The `onnx.ModelProto`, with its weights. Changes to it are saved."""
        if self._whole is None:
            self._whole = self._copy()
            for name, array in self._arrays.items():
                self._whole.graph.initializer.append(self._onnx.numpy_helper.from_array(array, name))
        return self._whole

    def save(self, destination: str | os.PathLike[str] | IO[bytes], *, external_data: bool | None = None) -> None:
        """Write the file, whole or not at all. Weights go to `<destination>.data` on request, and if over 2 GB."""
        is_path = isinstance(destination, (str, os.PathLike))
        if not (self._is_large() or external_data):
            content = self.model_proto.SerializeToString()
            if not isinstance(destination, (str, os.PathLike)):
                destination.write(content)
                return
            with _replacing(os.fspath(destination)) as file:
                file.write(content)
        elif is_path and external_data is not False:
            self._save_in_two(Path(destination))  # type: ignore[arg-type]
        else:
            raise ValueError("weights over 2 GB need a second file. Give a path, and leave external_data on.")

    def _save_in_two(self, path: Path) -> None:
        model, arrays, location = self._copy(), self._arrays, f"{path.name}.data"
        if self._whole is not None:
            model.CopyFrom(self._whole)
            arrays = {x.name: self._onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
            del model.graph.initializer[:]
        with _replacing(str(path)) as file, _replacing(str(path.with_name(location))) as data:
            offset = 0
            for name, array in arrays.items():
                if array.nbytes < _INLINE:
                    model.graph.initializer.append(self._onnx.numpy_helper.from_array(array, name))
                    continue
                gap = -offset % (_ALIGNMENT if array.nbytes >= 16 * _ALIGNMENT else 64)
                data.write(bytes(gap))
                data.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
                tensor = model.graph.initializer.add(
                    name=name, dims=array.shape, data_location=self._onnx.TensorProto.EXTERNAL
                )
                tensor.data_type = self._onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
                for key, value in {"location": location, "offset": offset + gap, "length": array.nbytes}.items():
                    tensor.external_data.add(key=key, value=str(value))
                offset += gap + array.nbytes
            file.write(model.SerializeToString())

    def __call__(self, *args: Tensor) -> list[Tensor]:
        """Run the model in ONNX Runtime, on the flat list of its inputs."""
        runtime = import_extra("onnxruntime", "onnxruntime")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self.save(path := os.path.join(folder, "model.onnx"))
            session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [x.name for x in session.get_inputs()]
        if len(args) != len(names):
            raise TypeError(f"the model takes the inputs {names}, but {len(args)} were given.")
        feed = {name: x.detach().numpy() for name, x in zip(names, args, strict=True)}
        return [danlu.from_numpy(y) for y in session.run(None, feed)]
