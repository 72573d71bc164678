"""Logs for TensorBoard. Writing them needs the extra `tensorboard`."""

from danlu.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
