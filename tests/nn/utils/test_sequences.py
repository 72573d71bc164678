import pytest
from support.twins import agree, noise

import danlu
from danlu.nn.utils import rnn


def sequences(library):
    return [noise(library, length, 2, seed=length).requires_grad_() for length in (2, 4, 1, 3)]


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_agrees(batch_first, side):
    agree(lambda library: library.nn.utils.rnn.pad_sequence(sequences(library), batch_first, -1.0, side))


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_unpacking_agree_with_gradients(batch_first):
    def program(library):
        rnn, items = library.nn.utils.rnn, sequences(library)
        packed = rnn.pack_sequence(items, enforce_sorted=False)
        padded, lengths = rnn.pad_packed_sequence(packed, batch_first, 9.0, total_length=6)
        padded.square().sum().backward()
        again = rnn.pack_padded_sequence(padded, lengths, batch_first, False).double()
        return packed, padded, lengths, again, rnn.unpack_sequence(packed), [item.grad for item in items]

    agree(program)


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [([1, 3], "enforce_sorted=False"), ([3, 0], "from 1 to 3"), ([4, 1], "from 1 to 3"), ([3], "2 lengths")],
)
def test_bad_lengths_are_described(lengths, cause):
    with pytest.raises(RuntimeError, match=cause):
        rnn.pack_padded_sequence(danlu.ones(3, 2), lengths)


def test_sequences_of_different_widths_are_refused():
    with pytest.raises(RuntimeError, match=r"\(1, 2\), \(1, 3\)"):
        rnn.pad_sequence([danlu.ones(1, 2), danlu.ones(1, 3)])
