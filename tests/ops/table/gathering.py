from support.records import ALL, FLOATS, Index, Op, S, T

SPREAD = T(values=[[3, 0], [1, 2]], dtype="int64")  # no place is named twice
REPEATED = T(values=[[1, 1, 0], [2, 2, 2]], dtype="int64")
FIRST, NONE = T(values=0, dtype="int64"), Index(0, below=1)
SUMS = [S(T(3, 4), 1, REPEATED, T(2, 4)), S(T(3, 3), 0, REPEATED, T(2, 3)), S(T(), 0, FIRST, T())]
BAD = [
    S(T(2, 2), 1, REPEATED, T(2, 3)),
    S(T(3, 4), 1, REPEATED, T(2, 2)),
    S(T(3, 4), 1, SPREAD, T(2, 2, dtype="int64")),
]
REDUCTIONS = [
    S(*sample.args, reduce, include_self=include)
    for sample in SUMS[:2]
    for reduce in ("sum", "prod", "mean", "amax", "amin")
    for include in (True, False)
]
WITH_ZEROS = S(T(2, 3), 1, REPEATED, T(values=[[0.0, 2.0, 3.0], [0.0, 0.0, 4.0]]), "prod")

RECORDS = [
    Op(
        "gather",
        [S(T(3, 4), 1, REPEATED), S(T(2, 3, 4), -2, Index(2, 5, 3, below=3)), S(T(), 0, FIRST), S(T(3), 0, NONE)],
        ALL,
        errors=[S(T(2, 2), 1, REPEATED), S(T(4), 0, REPEATED), S(T(4), 0, T(2)), S(T(4), 2, Index(2, below=2))],
    ),
    Op(
        "scatter",
        [
            S(T(3, 4), 1, SPREAD, T(2, 2)),
            S(T(4, 2), 0, SPREAD, 2.5),
            S(T(3, 4), 1, REPEATED, value=2, reduce="add"),
            S(T(3, 4), 1, REPEATED, 2, reduce="multiply"),
            S(T(), 0, FIRST, T()),
            S(T(3), 0, NONE, T(2)),
        ],
        ALL,
        errors=BAD,
    ),
    Op("scatter_add", SUMS, ALL, errors=BAD),
    Op("scatter_reduce", REDUCTIONS, (*FLOATS, "int64"), errors=[S(*SUMS[0].args, "median")]),
    Op("scatter_reduce", [WITH_ZEROS], FLOATS, variant="zeros"),
    Op("take_along_dim", [S(T(2, 3), REPEATED, 1), S(T(1, 3), REPEATED, 1), S(T(2, 3), REPEATED)], ALL),
    Op(
        "nn.functional.one_hot",
        [S(REPEATED, 5), S(FIRST, 2), S(NONE, 3)],
        ("int64",),
        errors=[S(REPEATED, 2), S(T(values=[-1]), 2), S(NONE)],
    ),
    Op("nn.functional.one_hot", [S(REPEATED)], ("int64",), skips={"meta": "reads the classes"}, variant="counted"),
]
