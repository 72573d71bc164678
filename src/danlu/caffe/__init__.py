"""Caffe's networks, weights and solvers."""

from danlu.caffe._loading import load
from danlu.caffe._net import Net
from danlu.caffe._solver import load_solver

__all__ = ["Net", "load", "load_solver"]
