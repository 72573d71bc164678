"""cuBLAS, cuDNN and NCCL, on raw pointers. Each checks what the real one demands of its arguments."""

import ctypes
import functools
from enum import Enum

import ml_dtypes
import numpy as np

from support.simulated_gpu import runtime
from support.simulated_gpu.runtime import array_at, counts, thread

_CUDA_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}


class _Function:
    """As ctypes calls one, which takes an argument without a declared type for an `int`."""

    def __init__(self, function, *argtypes):
        self._function, self._argtypes, self.argtypes = function, argtypes, None

    def __call__(self, *arguments):
        assert self.argtypes == self._argtypes and all(type(x) is int for x in arguments)
        assert arguments[0] == 1 + thread.device
        self._function(*arguments)
        return 0


_cublas = {}  # by handle: its stream and its workspace


def _set_workspace(handle, address, size):
    assert not address % 256
    _cublas[handle] = _cublas[handle][0], (address, size)


def _gemm(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB, beta, C, Ctype, ldc,
    strideC, batchCount, computeType, algo,
):  # fmt: skip
    def matrices(address, kind, rows, columns, leading, step, transposed):
        rows, columns = (columns, rows) if transposed else (rows, columns)
        assert leading >= rows
        stored = array_at(address, (batchCount, rows, columns), (step, 1, leading), _CUDA_TYPES[kind])
        return stored.swapaxes(1, 2) if transposed else stored

    def work():
        counts["cublas"] += 1
        runtime.bytes_at(*workspace)[:1024] = 0xFF
        a, b = matrices(A, Atype, m, k, lda, strideA, transa), matrices(B, Btype, k, n, ldb, strideB, transb)
        c = matrices(C, Ctype, m, n, ldc, strideC, False)
        c[...] = alpha * (a.astype(float) @ b.astype(float)) + (beta * c.astype(float) if beta else 0)

    stream, workspace = _cublas[handle]
    assert stream == runtime.get_current_stream().ptr
    assert Atype == Btype == Ctype and computeType == (70 if Ctype == 1 else 68)
    alpha, beta = ((ctypes.c_double if Ctype == 1 else ctypes.c_float).from_address(x).value for x in (alpha, beta))
    runtime.submit(work)


_C_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int, "l": ctypes.c_longlong, "z": ctypes.c_size_t}
CUBLAS = {  # with the parameters of cublas_api.h
    name: _Function(function, *map(_C_TYPES.get, letters))
    for name, function, letters in (
        ("cublasSetStream_v2", lambda handle, stream: _cublas.update({handle: (stream, None)}), "pp"),
        ("cublasSetWorkspace_v2", _set_workspace, "ppz"),
        ("cublasGemmStridedBatchedEx", _gemm, "piiiiippiilpiilppiiliii"),
    )
}


class NcclCommunicator:
    """Among all ranks of an MPI job."""

    def __init__(self, ndev, commId, rank):
        from mpi4py.MPI import COMM_WORLD

        assert (ndev, rank) == (COMM_WORLD.size, COMM_WORLD.rank) and len(set(COMM_WORLD.allgather(commId))) == 1
        self._world, self._device = COMM_WORLD, thread.device

    def _array(self, address, count, datatype):
        runtime.require_current(self._device)
        assert not runtime.get_current_stream().is_capturing()
        kinds = [*map(np.dtype, "i1 u1 i4 u4 i8 u8 f2 f4 f8".split()), ml_dtypes.bfloat16]
        return array_at(address, (count,), (1,), kinds[datatype])

    def _everyones(self, address, count, datatype):
        counts["nccl"] += 1
        return np.stack(self._world.allgather(self._array(address, count, datatype).copy()))

    def _combined(self, address, count, datatype, op):
        return (np.sum, np.prod, np.max, np.min, np.mean)[op](self._everyones(address, count, datatype), 0)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        self._array(recvbuf, count, datatype)[:] = self._combined(sendbuf, count, datatype, op)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        self._array(recvbuff, count, datatype)[:] = self._everyones(sendbuff, count, datatype)[root]

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        self._array(recvbuf, count * self._world.size, datatype)[:] = self._everyones(sendbuf, count, datatype).ravel()

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        total = self._combined(sendbuf, recvcount * self._world.size, datatype, op)
        self._array(recvbuf, recvcount, datatype)[:] = total.reshape(-1, recvcount)[self._world.rank]

    def destroy(self):
        self._world = None

    abort = destroy


data_type = Enum("data_type", {"FLOAT": np.float32, "HALF": np.float16, "BFLOAT16": ml_dtypes.bfloat16})
heur_mode = Enum("heur_mode", "A FALLBACK")
numerical_note = Enum("numerical_note", "TENSOR_CORE DOWN_CONVERT_INPUTS")
norm_forward_phase = Enum("norm_forward_phase", "TRAINING")


class cudnnGraphNotSupportedError(Exception):
    pass


class _GraphTensor:
    def __init__(self, dim=None, stride=None, data_type=None, is_pass_by_value=False):
        self.dim, self.stride, self.data_type, self.by_value = dim, stride, data_type, is_pass_by_value

    def _set(self, name, value):
        setattr(self, name, value)
        return self

    set_output, set_dim = functools.partialmethod(_set, "output"), functools.partialmethod(_set, "dim")
    set_stride, set_data_type = functools.partialmethod(_set, "stride"), functools.partialmethod(_set, "data_type")


def _convolved(x, w, pre_padding, post_padding, stride, dilation):
    import torch.nn.functional as F

    x = F.pad(x, [n for pair in zip(pre_padding[::-1], post_padding[::-1], strict=True) for n in pair])
    return (F.conv2d, F.conv3d)[x.ndim - 4](x, w, None, stride, 0, dilation, x.shape[1] // w.shape[1])


def _adjoint(function, like, g):
    import torch

    return torch.autograd.functional.vjp(function, torch.zeros(like.dim, dtype=g.dtype), g)[1]


def _norm(x, scale, bias, epsilon, dims):
    mean, inverse = x.mean(dims, True), (x.var(dims, False, True) + epsilon).rsqrt()
    return (x - mean) * inverse * scale + bias, mean, inverse


def _norm_backward(g, x, scale, mean, inverse, dims):
    z, h = (x - mean) * inverse, g * scale
    dx = inverse * (h - h.mean(dims, True) - z * (h * z).mean(dims, True))
    return dx, (g * z).sum_to_size(scale.shape), g.sum_to_size(scale.shape)


def _scores(q, k, scale, causal):
    scores = q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT * scale
    return scores + scores.new_full(scores.shape[2:], -np.inf).triu(1) if causal else scores


def _attended(q, k, v, scale, causal):
    return _scores(q, k, scale, causal).softmax(3) @ v.repeat_interleave(q.shape[1] // k.shape[1], 1)


class pygraph:
    """A graph of one node, which PyTorch evaluates."""

    refuses = False

    def __init__(self, io_data_type, intermediate_data_type, compute_data_type, handle):
        self._stages = []

    tensor = _GraphTensor

    def _node(self, count, compute, *inputs):
        self._compute, self._inputs, self._outputs = compute, inputs, [_GraphTensor() for _ in range(count)]
        return self._outputs[0] if count == 1 else self._outputs

    def conv_fprop(self, image, weight, **sliding):
        return self._node(1, lambda x, w: [_convolved(x, w, **sliding)], image, weight)

    def conv_dgrad(self, loss, filter, **sliding):
        def compute(g, w):
            return [_adjoint(lambda x: _convolved(x, w, **sliding), self._outputs[0], g)]

        return self._node(1, compute, loss, filter)

    def conv_wgrad(self, image, loss, **sliding):
        def compute(x, g):
            return [_adjoint(lambda w: _convolved(x, w, **sliding), self._outputs[0], g)]

        return self._node(1, compute, image, loss)

    def layernorm(self, norm_forward_phase, input, scale, bias, epsilon):
        return self._node(3, functools.partial(_norm, dims=(1, 2, 3)), input, scale, bias, epsilon)

    def layernorm_backward(self, grad, input, scale, mean, inv_variance):
        return self._node(3, functools.partial(_norm_backward, dims=(1, 2, 3)), grad, input, scale, mean, inv_variance)

    def batchnorm(self, input, scale, bias, in_running_mean, in_running_var, epsilon, momentum):
        def compute(x, scale, bias, mean, variance, epsilon, momentum):
            moved = mean.lerp(x.mean((0, 2, 3), True), momentum), variance.lerp(x.var((0, 2, 3), True, True), momentum)
            return *_norm(x, scale, bias, epsilon, (0, 2, 3)), *moved

        return self._node(5, compute, input, scale, bias, in_running_mean, in_running_var, epsilon, momentum)

    def batchnorm_backward(self, grad, input, scale, mean, inv_variance):
        return self._node(3, functools.partial(_norm_backward, dims=(0, 2, 3)), grad, input, scale, mean, inv_variance)

    def sdpa(self, q, k, v, *, generate_stats, attn_scale, use_causal_mask):
        def compute(q, k, v):
            how = attn_scale, use_causal_mask
            return _attended(q, k, v, *how), _scores(q, k, *how).logsumexp(3, True)

        return self._node(2, compute, q, k, v)

    def sdpa_backward(self, q, k, v, o, dO, stats, *, attn_scale, use_causal_mask):
        def compute(q, k, v, o, g, stats):
            import torch

            how = attn_scale, use_causal_mask
            assert torch.allclose(stats, _scores(q, k, *how).logsumexp(3, True), atol=1e-4)
            return torch.autograd.functional.vjp(lambda *qkv: _attended(*qkv, *how), (q, k, v), g)[1]

        return self._node(3, compute, q, k, v, o, dO, stats)

    def _stage(self, name, *arguments):
        if name == "check" and self.refuses:
            raise cudnnGraphNotSupportedError
        self._stages.append(name)

    validate = functools.partialmethod(_stage, "validate")
    build_operation_graph = functools.partialmethod(_stage, "build")
    create_execution_plans = functools.partialmethod(_stage, "plan")
    check_support = functools.partialmethod(_stage, "check")
    build_plans = functools.partialmethod(_stage, "finish")

    def deselect_numeric_notes(self, notes):
        assert self._stages[-1] == "plan"

    def get_workspace_size(self):
        return 100

    def execute(self, tensor_dict, workspace, handle):
        import torch

        def memory(x):
            return numbers[x] if x.by_value else array_at(tensor_dict[x], x.dim, x.stride, x.data_type.value)

        def work():
            counts["cudnn"] += 1
            runtime.bytes_at(workspace, self.get_workspace_size())[:] = 0xFF
            results = self._compute(*[torch.from_numpy(memory(x).astype(float)) for x in self._inputs])
            for y, result in zip(self._outputs, results, strict=True):
                assert list(result.shape) == y.dim
                memory(y)[...] = result.numpy()

        assert self._stages == ["validate", "build", "plan", "check", "finish"] and all(y.output for y in self._outputs)
        assert handle == {"device": thread.device, "stream": runtime.get_current_stream().ptr}
        numbers = {x: np.array(ctypes.c_float.from_address(at).value) for x, at in tensor_dict.items() if x.by_value}
        runtime.submit(work)
