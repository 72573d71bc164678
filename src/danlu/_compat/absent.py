"""What libraries import from PyTorch and danlu does not implement: the module's path under `danlu`, and the names.

A name that danlu has always wins over this table. Libraries detect features with `hasattr`, so list a name only if
one fails without it.
"""

ANYTHING = "*"  # every attribute and every submodule

_OUT_OF_SCOPE = """
    _C _dynamo _export _functorch _higher_order_ops _inductor _library _prims_common _subclasses ao export fx onnx
    quantization utils._python_dispatch utils._sympy utils.cpp_extension utils.data.datapipes
    distributed nn.attention.flex_attention vision.models
    cuda.comm nn.intrinsic nn.modules._functions nn.qat nn.quantized nn.parallel._functions nn.parallel.comm
"""

NAMES = {
    **dict.fromkeys(_OUT_OF_SCOPE.split(), ANYTHING),
    "": "Event PyTorchFileReader ScriptFunction ScriptModule Stream SymBool SymFloat SymInt",
    "_ops": "HigherOrderOperator OpOverload OpOverloadPacket",
    "autograd.profiler": "EventList emit_nvtx",
    "cuda": "CUDAGraph MemPool graph",
    "jit": "RecursiveScriptModule ScriptFunction ScriptModule freeze load save trace trace_module",
    "library": "Library define impl triton_op wrap_triton",
    "nn.attention.bias": "CausalBias CausalVariant",
    "nn.parallel.parallel_apply": "get_a_var parallel_apply",
    "ops": "aten",
    "utils._pytree": "treespec_dumps treespec_loads",
    "utils.checkpoint": "get_device_states set_device_states",
    "utils.data": "IterDataPipe MapDataPipe",
    "vision.datasets": "INaturalist KMNIST Places365 QMNIST",
}
