"""Training in one line, and runs that resume. `fit`, `evaluate`, `predict` and `summary` are also names of `danlu`."""

from danlu.training._callbacks import BestCheckpoint, Callback, CSVLogger, EarlyStopping, State, TensorBoard
from danlu.training._fit import fit
from danlu.training._history import History
from danlu.training._inference import evaluate, predict
from danlu.training._summary import Summary, summary

__all__ = [
    "BestCheckpoint",
    "CSVLogger",
    "Callback",
    "EarlyStopping",
    "History",
    "State",
    "Summary",
    "TensorBoard",
    "evaluate",
    "fit",
    "predict",
    "summary",
]
