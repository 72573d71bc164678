import pytest
from support.twins import agree, noise, trained_once

from danlu import nn


def operands(library):
    x, y, z = (noise(library, 3, 4, seed=seed).requires_grad_() for seed in range(3))
    return {
        "x": x,
        "y": y,
        "z": z,
        "p": x.detach().sigmoid().requires_grad_(),
        "q": y.detach().sigmoid(),
        "w": library.tensor([1.0, 2, 3, 4]),
        "labels": library.tensor([3, 0, 1]),
        "sets": library.tensor([[3, 0, -1, 1], [1, -1, 0, 0], [0, 1, 2, -1]]),
        "signs": y.detach().sign(),
        "sign": library.tensor([1.0, -1, 1]),
        "steps": noise(library, 6, 3, 4).log_softmax(2).requires_grad_(),
    }


LOSSES = [
    ("L1Loss()", "x, y"),
    ("MSELoss(reduction='none')", "x, y"),
    ("MSELoss(size_average=False)", "x, y"),
    ("L1Loss(reduce=False)", "x, y"),
    ("SmoothL1Loss(beta=0.5)", "x, y"),
    ("HuberLoss('sum', 0.5)", "x, y"),
    ("NLLLoss(w, ignore_index=0)", "x, labels"),
    ("NLLLoss2d()", "x, labels"),
    ("CrossEntropyLoss(w, ignore_index=0, label_smoothing=0.1)", "x, labels"),
    ("LinearCrossEntropyLoss(4, 4, bias=True, weight=w, ignore_index=0)", "x, labels"),
    ("BCELoss(w)", "p, q"),
    ("BCEWithLogitsLoss(w, pos_weight=w / 2)", "x, q"),
    ("KLDivLoss(reduction='batchmean', log_target=True)", "x, y"),
    ("PoissonNLLLoss(False, True)", "p, q * 5"),
    ("GaussianNLLLoss(full=True, eps=0.4)", "x, y, p"),
    ("CTCLoss(2, 'sum')", "steps, sets[:, :1], [6, 5, 4], [1, 1, 1]"),
    ("SoftMarginLoss()", "x, signs"),
    ("MultiLabelSoftMarginLoss(w)", "x, q.round()"),
    ("MultiLabelMarginLoss()", "x, sets"),
    ("MultiMarginLoss(2, 0.5, w)", "x, labels"),
    ("HingeEmbeddingLoss(0.5)", "x, signs"),
    ("CosineEmbeddingLoss(-0.5)", "x, y, sign"),
    ("MarginRankingLoss(0.5)", "x, y, signs"),
    ("TripletMarginLoss(2, 1.5, swap=True)", "x, y, z"),
    ("TripletMarginWithDistanceLoss(distance_function=CosineSimilarity(), margin=2)", "x, y, z"),
]


@pytest.mark.parametrize(("text", "arguments"), LOSSES)
def test_a_loss_passes_its_settings_on_as_pytorchs_does(text, arguments):
    def program(library):
        names = vars(library.nn) | operands(library)
        loss = eval(text, names)
        return repr(loss), trained_once(library, loss, *eval(arguments, names))

    agree(program)


def test_the_retired_flags_warn_with_the_new_spelling():
    with pytest.warns(UserWarning, match="reduction='sum'"):
        assert nn.CrossEntropyLoss(size_average=False).reduction == "sum"
