"""Data sets of labelled images."""

from danlu.vision.datasets import utils
from danlu.vision.datasets.cifar import CIFAR10, CIFAR100
from danlu.vision.datasets.fakedata import FakeData
from danlu.vision.datasets.folder import DatasetFolder, ImageFolder
from danlu.vision.datasets.mnist import MNIST, FashionMNIST
from danlu.vision.datasets.vision import VisionDataset
from danlu.vision.datasets.voc import VOCDetection, VOCSegmentation

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "VOCDetection",
    "VOCSegmentation",
    "VisionDataset",
    "utils",
]
