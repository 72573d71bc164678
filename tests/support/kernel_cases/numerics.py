"""Fourier transforms, elimination and distances."""

import numpy as np

import danlu
from danlu import fft, linalg
from support.kernel_cases.draws import FLOATS
from support.kernel_cases.families import family

WIDE = FLOATS[2:4]


@family(60, "fourier", "fourier")
def fourier(draw):
    shape, dtype = draw.shape(draw.randint(1, 4), 1), draw.choice(WIDE)
    dims = draw.sample(range(len(shape)), draw.randint(1, len(shape)))
    transform = draw.in_turn((fft.fftn, fft.ifftn, fft.rfftn, fft.irfftn, fft.ihfftn, fft.hfftn))
    x = draw.tensor(shape, dtype, extremes=False)
    if transform not in (fft.rfftn, fft.ihfftn) and draw.chance(0.7):
        x = danlu.complex(x, draw.tensor(shape, dtype, extremes=False))
    y = transform(x, [shape[dim] for dim in dims], dims, draw.choice(("backward", "forward", "ortho")))
    return danlu.view_as_real(y) if y.is_complex() else y


def _matrices(draw, shape, dtype, shuffled):
    """The diagonal dominates, so that rounding neither grows nor decides a pivot."""
    rows, columns = shape[-2:]
    values = draw.arrays.uniform(-0.3, 0.3, shape) / max(rows, columns, 1) + np.eye(rows, columns)
    if shuffled:
        values = values[..., draw.arrays.permutation(rows), :]
    return draw.laid_out(values.astype(dtype._numpy), dtype, leaf=True, written=True)  # so that no row is repeated


@family(120, "linalg", "linalg")
def elimination(draw):
    task = draw.in_turn(("lu", "det", "slogdet", "inv", "solve", "triangular", "cholesky", "cholesky_solve"))
    most, dtype = draw.choice((4, 70)), draw.choice(WIDE)
    batch, n = draw.shape(draw.randint(0, 2), elements=280 // most), draw.size(most)
    shape = (*batch, n, draw.size(70) if task == "lu" else n)
    a = _matrices(draw, shape, dtype, shuffled=task in ("lu", "det", "slogdet", "inv", "solve"))
    others = draw.broadcastable(batch) if draw.chance(0.8) else (2, *batch)
    b = draw.tensor((1, *others, n, draw.size(most)), dtype, extremes=False)
    return {
        "lu": lambda: linalg.lu_factor_ex(a),
        "det": lambda: linalg.det(a),
        "slogdet": lambda: linalg.slogdet(a),
        "inv": lambda: linalg.inv_ex(a),
        "solve": lambda: linalg.solve_ex(a[None], b),
        "triangular": lambda: linalg.solve_triangular(a, b, upper=draw.chance(), unitriangular=draw.chance()),
        "cholesky": lambda: linalg.cholesky_ex(a, upper=draw.chance()),
        "cholesky_solve": lambda: danlu.cholesky_solve(b, a, upper=draw.chance()),
    }[task]()


@family(30, "distances", "distances")
def distances(draw):
    batch, depth, dtype = draw.shape(draw.randint(0, 2), elements=4), draw.size(300, 1), draw.choice(FLOATS)
    a, b = (draw.tensor((*own, draw.size(40), depth), dtype) for own in (batch, draw.broadcastable(batch)))
    return danlu.cdist(a, b, draw.in_turn((1, 2)), "donot_use_mm_for_euclid_dist")
