import math

from support.records import Op, S, T

DOUBLES = ("float32", "float64")

RECORDS = [
    Op(
        "renorm",
        [S(T(4, 3), 2, 0, 2.0), S(T(2, 3, 4), 1, -1, 6.0), S(T(4, 3), math.inf, 1, 1.5)],
        DOUBLES,
        errors=[S(T(3), 2, 0, 1), S(T(2, 2), 0, 0, 1)],
    ),
    Op("norm_except_dim", [S(T(4, 3)), S(T(2, 3, 4), 1, 1), S(T(2, 3, 4), 2, 2), S(T(2, 3), 2, -1), S(T(3))], DOUBLES),
    Op("_weight_norm", [S(T(4, 3), T(4, 1)), S(T(2, 3, 4), T(1, 3, 1), 1), S(T(3, 3), T(3))], DOUBLES),
]
