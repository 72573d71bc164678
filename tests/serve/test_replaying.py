import danlu
from danlu._core.modes import local
from danlu.serve._replaying import Replaying


def test_only_frequent_shapes_are_recorded_and_then_replayed():
    calls = []

    def model(x):
        calls.append((x.shape[0], local.mode.recorder is not None))
        return x * 2

    replaying = Replaying(model)
    for length in range(2, 600):
        assert replaying(danlu.full((1,), length)).item() == 2 * length
        assert replaying(danlu.ones(length)).sum() == 2 * length
    assert {length for length, recorded in calls if recorded} == {1}
    assert sum(length == 1 for length, _ in calls) < 12
