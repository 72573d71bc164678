import asyncio
import threading

import numpy as np
import pytest

from danlu.serve._batching import Batcher
from danlu.serve._model import Model, Port


def outcomes(requests, most):
    """The answers, and the shapes that the model saw, when all but the first request arrive while it is busy."""
    shapes, busy, released = [], threading.Event(), threading.Event()

    def model(inputs):
        busy.set()
        released.wait(60)
        shapes.append(inputs[0].shape)
        if (inputs[0] < 0).any():
            raise ValueError("negative")
        return [inputs[0] * 2]

    async def submit():
        batcher = Batcher(model, most, lambda count: None)
        futures = [batcher.submit([np.zeros((1, 1))])]
        busy.wait(60)
        futures += [batcher.submit([x]) for x in requests]
        released.set()
        batcher.close()
        return await asyncio.gather(*futures, return_exceptions=True)

    return asyncio.run(submit())[1:], shapes[1:]


def test_waiting_requests_of_one_shape_share_a_padded_batch():
    requests = [np.full(shape, n) for n, shape in enumerate([(2, 3), (1, 4), (3, 3), (1, 4), (7, 3), (19, 3)])]
    answers, shapes = outcomes(requests, 8)
    assert shapes == [(6, 3), (2, 4), (8, 3), (8, 3), (8, 3), (3, 3)]
    assert all(np.array_equal(y, 2 * x) for x, (y,) in zip(requests, answers, strict=True))


def test_without_batching_requests_reach_the_model_as_they_came():
    assert outcomes([np.ones((5, 3)), np.ones((1, 3))], 1)[1] == [(5, 3), (1, 3)]


def test_one_bad_request_never_fails_its_batch():
    answers, shapes = outcomes([np.full((1, 2), n) for n in (1, 2, -1, 4)], 8)
    assert shapes[0] == (4, 2) and isinstance(answers.pop(2), ValueError)
    assert [y.tolist() for (y,) in answers] == [[[2, 2]], [[4, 4]], [[8, 8]]]


@pytest.mark.parametrize(
    ("function", "apart"),
    [
        (lambda x: x.softmax(1), True),
        (lambda x: x.cumsum(0), False),
        (lambda x: x.sum(), False),
        (lambda x: x.T, False),
    ],
)
def test_only_a_model_that_keeps_rows_apart_is_batched(function, apart):
    model = Model("m", "danlu", [Port("x", "FP32", (-1, -1))], [Port("y", "FP32", None)], function)
    assert model.keeps_rows_apart() is apart
