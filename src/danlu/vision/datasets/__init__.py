"""Data sets of labelled images."""

from danlu.vision.datasets import utils
from danlu.vision.datasets._for_v2 import wrap_dataset_for_transforms_v2
from danlu.vision.datasets.cifar import CIFAR10, CIFAR100
from danlu.vision.datasets.coco import CocoCaptions, CocoDetection
from danlu.vision.datasets.fakedata import FakeData
from danlu.vision.datasets.folder import DatasetFolder, ImageFolder
from danlu.vision.datasets.imagenet import ImageNet
from danlu.vision.datasets.mnist import MNIST, FashionMNIST
from danlu.vision.datasets.vision import VisionDataset
from danlu.vision.datasets.voc import VOCDetection, VOCSegmentation

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "CocoCaptions",
    "CocoDetection",
    "DatasetFolder",
    "FakeData",
    "FashionMNIST",
    "ImageFolder",
    "ImageNet",
    "VOCDetection",
    "VOCSegmentation",
    "VisionDataset",
    "utils",
    "wrap_dataset_for_transforms_v2",
]
