"""Turns an ONNX model into a module that runs on danlu's operators."""
