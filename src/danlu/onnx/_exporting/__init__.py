"""From a model to an ONNX file: `recorder` writes a `tape`, `dynamic` checks it, and `builder` translates it."""
