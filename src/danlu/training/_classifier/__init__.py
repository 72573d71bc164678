"""What `danlu train` makes of a folder of images. `load_classifier` is the one way to read the result."""

from danlu.training._classifier.saved import Classifier, Preprocessing, load_classifier

__all__ = ["Classifier", "Preprocessing", "load_classifier"]
