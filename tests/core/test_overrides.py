import pytest
import torch

import danlu


@pytest.mark.parametrize("wrap", [lambda x: x, torch.nn.Parameter])
def test_mixing_tensors_with_pytorchs_says_how_to_convert(wrap):
    ours, theirs = danlu.ones(2), wrap(torch.ones(2))
    for call in (lambda: ours + theirs, lambda: danlu.cat([ours, theirs]), lambda: danlu.relu(theirs)):
        with pytest.raises(TypeError, match=r"danlu\.from_dlpack"):
            call()
    for call in (lambda: theirs + ours, lambda: torch.cat([theirs, ours]), lambda: torch.nn.functional.relu(ours)):
        with pytest.raises(TypeError, match="from_dlpack"):
            call()
