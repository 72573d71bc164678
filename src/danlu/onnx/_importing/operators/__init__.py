"""ONNX's operators, a family to a file. Importing one enters it in the table."""

from danlu.onnx._importing.operators import (  # noqa: F401
    control,
    creation,
    detection,
    elementwise,
    indexing,
    layers,
    quantized,
    recurrent,
    reductions,
    resizing,
    shapes,
    signals,
    windows,
)
