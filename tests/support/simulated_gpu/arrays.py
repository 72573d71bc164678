"""CuPy's array and functions. NumPy computes, but never sees a host array among the operands."""

import functools
import operator
from types import SimpleNamespace as Names

import numpy as np

from support.simulated_gpu import runtime
from support.simulated_gpu.runtime import MemoryPointer, MixedMemory


class ndarray:
    __slots__ = ("_values", "data")
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.data = memptr or runtime.alloc(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        self._values = np.ndarray(shape, dtype, self.data.mem._bytes, self.data.ptr - self.data.mem.ptr, strides)

    def __array__(self, dtype=None, copy=None):
        raise MixedMemory("a device array is read as a host array")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        assert method == "__call__" and not kwargs
        return run(ufunc, *inputs)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[position] for position in range(len(self)))

    def __format__(self, spec):
        return format(self._values, spec)

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        return run(operator.getitem, self, parts if any(part is ... for part in parts) else (*parts, ...))

    def __setitem__(self, index, value):
        assert not isinstance(value, (list, tuple))
        run(operator.setitem, self, index, value)


def _plain(value, blocks):
    if type(value) is ndarray:
        runtime.require_current(value.data.device_id)
        blocks.append(value.data.mem)
        return value._values
    if isinstance(value, np.ndarray):
        raise MixedMemory(f"a host array of shape {value.shape} is among the operands of a device's operation")
    return type(value)([_plain(item, blocks) for item in value]) if type(value) in (list, tuple) else value


def _holder(value, blocks):
    """The block of which `value` is a view, if there is one."""
    if value.base is None:
        return None
    within = (block for block in blocks if 0 <= value.ctypes.data - block.ptr < block.size)
    return next(within, None) or next((block for block in blocks if value.base is block._bytes.base), None)


def _on_device(value, blocks):
    """A view of one of the `blocks`, or else a copy in new memory. As in CuPy, NumPy's scalars become arrays."""
    if isinstance(value, (list, tuple)):
        return tuple([_on_device(item, blocks) for item in value])
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    if (block := _holder(value, blocks)) is not None:
        view = object.__new__(ndarray)
        view._values, view.data = value, MemoryPointer(block, value.ctypes.data - block.ptr)
        return view
    result = ndarray(value.shape, value.dtype)
    result._values[...] = value
    return result


def run(function, *args, **kwargs):
    blocks = []
    args, kwargs = _plain(args, blocks), {name: _plain(value, blocks) for name, value in kwargs.items()}
    with np.errstate(all="ignore"):
        if runtime.get_current_stream().is_capturing():
            return _captured(function, args, kwargs, blocks)
        return _on_device(function(*args, **kwargs), blocks)


def _mapped(convert, value):
    if isinstance(value, (list, tuple)):
        return (list if type(value) is list else tuple)([_mapped(convert, item) for item in value])
    return convert(value)


def _moved(value, source, target):
    """The same view of another block."""
    offset = value.ctypes.data - source.ptr if value.size else 0
    return np.ndarray(value.shape, value.dtype, target._bytes, offset, value.strides if value.size else None)


def _captured(function, args, kwargs, blocks):
    """Nothing runs. The results get their shapes from a trial on zeros in other memory, and values at a launch."""
    _check_capturable(function, args)
    twins = {
        block: Names(
            _bytes=(room := np.zeros(block.size + 1, np.uint8)[:-1]), ptr=room.ctypes.data, size=block.size, real=block
        )
        for block in blocks
    }
    made = []

    def trial(x):
        if not isinstance(x, np.ndarray):
            return x
        return _moved(x, block := _holder(x, blocks), twins[block]) if x.size else x

    def result(y):
        if not isinstance(y, (np.ndarray, np.generic)):
            made.append(None)
            return y
        if (twin := _holder(y, list(twins.values()))) is not None:
            made.append(None)
            return _on_device(_moved(y, twin, twin.real), [twin.real])
        made.append((array := ndarray(y.shape, y.dtype))._values)
        blocks.append(array.data.mem)
        return array

    def work():
        targets = iter(made)
        with np.errstate(all="ignore"):
            _mapped(lambda y: (x := next(targets)) is None or np.copyto(x, y), function(*args, **kwargs))

    results = _mapped(
        result, function(*_mapped(trial, args), **{name: _mapped(trial, x) for name, x in kwargs.items()})
    )
    runtime.submit(work, blocks)
    return results


def _check_capturable(function, args):
    name = function.args[0] if getattr(function, "func", None) is _method else getattr(function, "__name__", "")
    if "matmul" in name or name == "factorise":
        runtime.refuse("calls of cuBLAS and cuSOLVER", NotImplementedError)
    if name in ("argsort", "lexsort", "partition", "isin") or name.endswith("fftn"):
        raise MixedMemory(f"what {name} does in a graph is not known")
    index = args[1] if name in ("getitem", "setitem", "at") else ()
    masks = [
        x
        for x in (index if isinstance(index, tuple) else (index,))
        if isinstance(x, np.ndarray) and x.dtype.kind == "b"
    ]
    if masks or name in ("nonzero", "flatnonzero") or (name == "repeat" and isinstance(args[1], np.ndarray)):
        runtime.refuse("D2H transfers")  # of a count


def offered(signature, function, arrays=0):
    """`function` with CuPy's signature. The first `arrays` arguments must be arrays on the device."""
    check = eval(f"lambda {signature}: None")

    def call(*args, **kwargs):
        check(*args, **kwargs)
        if not all(type(x) is ndarray for x in args[:arrays]):
            raise MixedMemory(f"{function.__name__} needs device arrays, but gets {list(map(type, args))}")
        return run(function, *args, **kwargs)

    return call


def _table(text):
    """Lines of names, a colon, and the signature that they share."""
    lines = [line.partition(":") for line in text.strip().splitlines()]
    return [(name, signature) for names, _, signature in lines for name in names.split()]


def _method(name, self, *args, **kwargs):
    return getattr(self, name)(*args, **kwargs)


for _name, _signature in _table("""
    astype: dtype, order='K', casting=None, subok=None, copy=True
    copy flatten ravel: order='C'
    reshape: *shape
    transpose: *axes
    swapaxes: axis1, axis2
    max min all any: axis=None, out=None, keepdims=False
    argmax argmin: axis=None, *, keepdims=False
    sum prod: axis=None, dtype=None, out=None, keepdims=False
    cumsum: axis=None, dtype=None
    clip: min=None, max=None
    round: decimals=0
    conj conjugate nonzero:
"""):
    setattr(ndarray, _name, offered(f"self, {_signature}", functools.partial(_method, _name)))
for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():
    for _form in (f"__{_name}__", f"__r{_name}__", f"__i{_name}__"):
        setattr(ndarray, _form, offered("self, other", functools.partial(_method, _form)))
for _name in "eq ne lt le gt ge neg abs invert".split():
    setattr(ndarray, f"__{_name}__", offered("self, *other", getattr(operator, _name)))
for _name in "shape dtype ndim size itemsize strides nbytes".split():
    setattr(ndarray, _name, property(operator.attrgetter(f"_values.{_name}")))
for _name in ("T", "real", "imag"):
    _set = functools.partial(lambda name, self, value: run(setattr, self, name, value), _name)
    setattr(ndarray, _name, property(functools.partial(run, operator.attrgetter(_name)), _set))
for _name in ("item", "__bool__", "__int__", "__float__"):  # these wait for the device
    setattr(ndarray, _name, lambda self, name=_name: runtime.refuse("D2H transfers") or getattr(self._values, name)())

# The dtypes of CuPy's `ufunc.at`. Its `accumulate` only sums and multiplies, so the stand-in has none.
_AT = {"add": "ilILefd", "subtract": "iI", "maximum": "ilILfd", "minimum": "ilILfd"}
_UFUNCS = """arctan2 hypot copysign logaddexp logaddexp2 nextafter cbrt floor ceil trunc fmod remainder floor_divide
frexp gcd lcm left_shift right_shift invert bitwise_and bitwise_or bitwise_xor
abs add subtract multiply divide negative power square reciprocal sqrt exp exp2 expm1 log log2 log10 log1p
sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh rint sign conjugate maximum minimum isfinite
isinf isnan equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not
signbit""".split()


class ufunc:
    def __init__(self, name):
        self._name = name

    def __call__(self, *operands, out=None):
        return run(getattr(np, self._name), *operands, **{} if out is None else {"out": out})

    def at(self, a, indices, b=None):
        if a.dtype.char not in _AT.get(self._name, ""):
            raise MixedMemory(f"CuPy has no {self._name}.at for {a.dtype}")
        run(getattr(np, self._name).at, a, indices, b)


def _asarray(a, dtype=None):
    if type(a) is ndarray:
        return a if dtype is None else a.astype(dtype, copy=False)
    if np.ndim(a) == 0:  # CuPy fills it with a kernel
        return run(np.array, np.array(a, dtype)[()])
    runtime.refuse("H2D transfers")
    runtime.counts["uploads"] += 1
    return _on_device(np.array(a, dtype), [])


def _factorisation(name, signature, reports):
    def factorise(*args, **kwargs):
        assert not reports or runtime.thread.linalg == "raise", "CuPy would not report a failure"
        assert name != "solve" or args[0].shape[:-1] == args[1].shape[:-1], "CuPy would not broadcast"
        return getattr(np.linalg, name)(*args, **kwargs)

    return offered(signature, factorise, arrays=1)


NAMES = {
    **{name: ufunc(name) for name in _UFUNCS},
    **{
        name: getattr(np, name)
        for name in """bool_ int32 int64 uint64 float32 float64 complex64 complex128 inf nan finfo iinfo ndindex
        promote_types broadcast_shapes""".split()
    },
    **{
        name: offered(signature, getattr(np, name))
        for name, signature in _table("""
            arange: start, stop=None, step=1, dtype=None
            empty zeros ones: shape, dtype=float
            full: shape, fill_value, dtype=None
            eye tri: N, M=None, k=0, dtype=float
            concatenate stack: tup, axis=0
            result_type: *arrays_and_dtypes
        """)
    },
    **{
        name: offered(signature, getattr(np, name), arrays)
        for arrays, text in {
            1: """
                angle flatnonzero i0 lexsort nan_to_num zeros_like ones_like: a
                argsort: a, axis=-1, kind=None
                broadcast_to: array, shape
                clip: a, a_min, a_max
                cumprod cumsum flip: a, axis=None
                diagonal: a, offset=0, axis1=0, axis2=1
                full_like: a, fill_value
                moveaxis: a, source, destination
                pad: array, pad_width
                partition: a, kth
                repeat: a, repeats
                split: ary, indices_or_sections, axis=0
                sum: a, axis=None, dtype=None, out=None, keepdims=False
                tile: A, reps
                tril triu: m, k=0
                where: condition, x, y
            """,
            2: """
                copyto: dst, src, casting='same_kind'
                isin matmul: a, b
                searchsorted: a, v, side='left'
                take take_along_axis: a, indices, axis
            """,
            64: "broadcast_arrays ix_: *args",
        }.items()
        for name, signature in _table(text)
    },
    "asarray": _asarray,
    "ndarray": ndarray,
}
FFT = {
    name: offered("a, s=None, axes=None, norm=None", getattr(np.fft, name), 1)
    for name in ("fftn", "ifftn", "rfftn", "irfftn")
}
LINALG = {
    name: _factorisation(name, signature, reports=name not in ("det", "slogdet", "qr"))
    for name, signature in _table("""
        cholesky det slogdet eig: a
        eigh eigvalsh: a, UPLO='L'
        qr: a, mode='reduced'
        solve: a, b
        svd: a, full_matrices=True, compute_uv=True
    """)
}
