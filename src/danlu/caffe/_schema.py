"""The parts of Caffe's formats that are read, as protobuf messages.

A field is `name:type`, then `*` if it repeats, `=default`, and `@number` where the binary format needs one. A field
that is not here is an error in a prototxt, so no setting goes unnoticed.
"""

import functools
import importlib
import re
from typing import Any

# The first format's names for types of layer, and today's.
OLD_TYPES = {
    re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).upper(): name
    for name in re.findall(
        r"\w+",
        """Accuracy Concat ContrastiveLoss Convolution Data Deconvolution Dropout DummyData Eltwise EuclideanLoss Exp
        Flatten HingeLoss Im2col ImageData InfogainLoss InnerProduct LRN BNLL MVN MemoryData MultinomialLogisticLoss
        Pooling Power ReLU Sigmoid SigmoidCrossEntropyLoss Silence Slice Softmax Split TanH Threshold WindowData""",
    )
} | {"ABSVAL": "AbsVal", "ARGMAX": "ArgMax", "SOFTMAX_LOSS": "SoftmaxWithLoss", "HDF5_DATA": "HDF5Data"}

_ENUMS = {
    "Phase": "TRAIN TEST",
    "Engine": "DEFAULT CAFFE CUDNN",
    "Fan": "FAN_IN FAN_OUT AVERAGE",
    "Pool": "MAX AVE",
    "Rounding": "CEIL FLOOR",
    "Region": "ACROSS_CHANNELS WITHIN_CHANNEL",
    "Operation": "PROD SUM MAX",
    "Normalization": "FULL VALID BATCH_SIZE NONE",
    "Database": "LEVELDB LMDB",
    "Device": "CPU GPU",
    "Snapshot": "HDF5 BINARYPROTO",
    "Method": "SGD NESTEROV ADAGRAD RMSPROP ADADELTA ADAM",
    "OldType": " ".join(OLD_TYPES),
}
_SIDES = "pad_h:uint32 pad_w:uint32 kernel_h:uint32 kernel_w:uint32 stride_h:uint32 stride_w:uint32 engine:Engine"
_FILLED = "num_output:uint32 bias_term:bool=true weight_filler:Filler bias_filler:Filler axis:int32=1"
_SETTINGS = {  # of a layer: `convolution_param` and so on
    "accuracy": "top_k:uint32=1 axis:int32=1 ignore_label:int32",
    "batch_norm": "use_global_stats:bool moving_average_fraction:double=0.999 eps:double=1e-5",
    "concat": "axis:int32=1 concat_dim:uint32",
    "convolution": f"{_FILLED} {_SIDES} pad:uint32* kernel_size:uint32* stride:uint32* dilation:uint32* group:uint32=1",
    "data": "source:string batch_size:uint32 backend:Database rand_skip:uint32 prefetch:uint32 scale:double "
    "mean_file:string crop_size:uint32 mirror:bool force_encoded_color:bool",
    "dropout": "dropout_ratio:double=0.5",
    "eltwise": "operation:Operation=SUM coeff:double* stable_prod_grad:bool",
    "elu": "alpha:double=1",
    "flatten": "axis:int32=1 end_axis:int32=-1",
    "inner_product": f"{_FILLED} transpose:bool",
    "input": "shape:Shape*",
    "loss": "ignore_label:int32 normalization:Normalization=VALID normalize:bool",
    "lrn": "local_size:uint32=5 alpha:double=1 beta:double=0.75 k:double=1 norm_region:Region engine:Engine",
    "pooling": f"{_SIDES} pool:Pool pad:uint32 kernel_size:uint32 stride:uint32 global_pooling:bool "
    "round_mode:Rounding",
    "power": "power:double=1 scale:double=1 shift:double",
    "prelu": "filler:Filler channel_shared:bool",
    "relu": "negative_slope:double engine:Engine",
    "reshape": "shape:Shape axis:int32 num_axes:int32=-1",
    "scale": "axis:int32=1 num_axes:int32=1 filler:Filler bias_term:bool bias_filler:Filler",
    "slice": "axis:int32=1 slice_point:uint32* slice_dim:uint32",
    "softmax": "axis:int32=1 engine:Engine",
    "transform": "scale:double mirror:bool crop_size:uint32 mean_file:string mean_value:double* force_color:bool "
    "force_gray:bool",
}
_LAYER = "name:string bottom:string* top:string* loss_weight:double* include:Rule* exclude:Rule* " + " ".join(
    f"{name}_param:{name}_param" for name in _SETTINGS
)
_MESSAGES = {
    **{f"{name}_param": fields for name, fields in _SETTINGS.items()},
    "Shape": "dim:int64*@1",
    "Filler": "type:string=constant value:double min:double max:double=1 mean:double std:double=1 variance_norm:Fan",
    "Param": "name:string lr_mult:double=1 decay_mult:double=1",
    "Rule": "phase:Phase min_level:int32 max_level:int32 stage:string* not_stage:string*",
    "State": "phase:Phase level:int32 stage:string*",
    "Layer": f"{_LAYER} type:string param:Param* propagate_down:bool*",
    "OldLayer": f"{_LAYER} type:OldType param:string* blobs_lr:double* weight_decay:double*",
    "Net": "name:string input:string* input_shape:Shape* input_dim:int32* force_backward:bool state:State "
    "debug_info:bool layer:Layer* layers:OldLayer*",
    "Solver": """type:string solver_type:Method base_lr:double lr_policy:string gamma:double power:double stepsize:int32
        stepvalue:int32* max_iter:int32 momentum:double momentum2:double=0.999 rms_decay:double=0.99 delta:double=1e-8
        weight_decay:double regularization_type:string=L2 clip_gradients:double=-1 iter_size:int32=1
        net:string train_net:string test_net:string* train_state:State test_state:State* weights:string*
        test_iter:int32* test_interval:int32 test_compute_loss:bool test_initialization:bool display:int32
        average_loss:int32 snapshot:int32 snapshot_prefix:string snapshot_diff:bool snapshot_format:Snapshot
        snapshot_after_train:bool solver_mode:Device device_id:int32 random_seed:int64 debug_info:bool""",
    # A caffemodel. Its numbers are packed, so they are taken as bytes and reach NumPy without a loop.
    "Blob": "num:int32@1 channels:int32@2 height:int32@3 width:int32@4 data:bytes*@5 shape:Shape@7 "
    "double_data:bytes*@8",
    "Trained": "name:bytes@1 blobs:Blob*@7",
    "OldTrained": "name:bytes@4 blobs:Blob*@6",
    "Model": "layers:OldTrained*@2 layer:Trained*@100",
}
_FIELD = re.compile(r"(\w+):(\w+)(\*)?(?:=([^\s@]+))?(?:@(\d+))?")


def protobuf(module: str) -> Any:
    try:
        return importlib.import_module(f"google.protobuf.{module}")
    except ImportError as error:
        raise ImportError("Caffe's files are read with protobuf. Run pip install 'danlu[caffe]'.") from error


@functools.cache
def _pool() -> Any:
    file = protobuf("descriptor_pb2").FileDescriptorProto(name="caffe.proto", package="caffe")
    for name, values in _ENUMS.items():  # Each lies in a message of its own, because two have a value called MAX.
        enum = file.message_type.add(name=name).enum_type.add(name="Value")
        for number, value in enumerate(values.split()):
            enum.value.add(name=value, number=number)
    for name, fields in _MESSAGES.items():
        holder = file.message_type.add(name=name)
        for place, (key, kind, repeated, default, number) in enumerate(_FIELD.findall(fields), 1):
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            field = holder.field.add(name=key, number=int(number or place), label=label, default_value=default or None)
            if kind in _ENUMS:
                field.type, field.type_name = field.TYPE_ENUM, f".caffe.{kind}.Value"
            elif kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".caffe.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return pool


def message(name: str) -> Any:
    """An empty message of this type."""
    return protobuf("message_factory").GetMessageClass(_pool().FindMessageTypeByName(f"caffe.{name}"))()


def choice(settings: Any, field: str) -> str:
    """The name of the value of an enum field."""
    return str(settings.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(settings, field)].name)


def optional(settings: Any, field: str, absent: Any = None) -> Any:
    return getattr(settings, field) if settings.HasField(field) else absent
