import copy

import pytest

import danlu
import danlu.nn.functional as F
from danlu import compress, nn


@pytest.fixture
def x():
    danlu.manual_seed(0)
    return danlu.randn(64, 6)


def test_a_student_learns_its_teacher_without_labels(x):
    teacher, student = nn.Sequential(nn.Dropout(), nn.Linear(6, 3)), nn.Linear(6, 3)
    optimizer = danlu.optim.Adam(student.parameters(), 0.05)
    assert compress.distill(teacher, student, x, optimizer=optimizer, epochs=30, progress=False) is student
    assert student.compression_report.agreement > 0.9
    assert teacher.training
    assert teacher[1].weight.grad is None
    assert student(x).shape == (64, 3)


def test_a_step_follows_the_documented_loss(x):
    teacher, student, labels = nn.Linear(6, 3), nn.Linear(6, 3), danlu.randint(3, (64,))
    twin, wanted = copy.deepcopy(student), (teacher(x) / 2).softmax(1).detach()
    divergence = (wanted * (wanted.log() - (twin(x) / 2).log_softmax(1))).sum(1).mean()
    (0.7 * 4 * divergence + 0.3 * F.cross_entropy(twin(x), labels)).backward()
    options = {"optimizer": danlu.optim.SGD(student.parameters(), 1), "progress": False}
    compress.distill(teacher, student, iter([(x, labels)]), temperature=2, label_weight=0.3, **options)
    danlu.testing.assert_close(student.weight, twin.weight - twin.weight.grad)


def test_bad_input_is_named_and_leaves_no_hook(x):
    teacher, student = nn.Linear(6, 3), nn.Linear(6, 4)
    with pytest.raises(ValueError, match=r"student gives \(32, 4\), but the teacher \(32, 3\)"):
        compress.distill(teacher, student, x, progress=False)
    assert student(x).shape == (64, 4)
    with pytest.raises(ValueError, match="share a module"):
        compress.distill(teacher, teacher, x)
    with pytest.raises(ValueError, match="temperature"):
        compress.distill(teacher, student, x, temperature=0)
