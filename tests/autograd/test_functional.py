import pytest
import torch
from support.compare import assert_same

import danlu


def vector_valued(a, b):
    return a.sin() * b.sum(), a[0] * b


def scalar_valued(a, b):
    return (a.sin() * b.sum() ** 2).sum()


@pytest.mark.parametrize("name", ["vjp", "jvp", "vhp", "hvp", "jacobian", "hessian"])
def test_products_and_matrices_are_pytorchs(name):
    def run(library):
        inputs = library.linspace(0, 1, 3), library.linspace(1, 2, 2)
        vectors = () if name in ("jacobian", "hessian") else (tuple(x + 1 for x in inputs),)
        return getattr(library.autograd.functional, name)(
            scalar_valued if "h" in name else vector_valued, inputs, *vectors
        )

    assert_same(run(danlu), run(torch))


def test_an_unknown_strategy_is_refused():
    with pytest.raises(ValueError, match=r"strategy must be .* not 'sideways'"):
        danlu.autograd.functional.jacobian(danlu.sin, danlu.ones(2), strategy="sideways")
