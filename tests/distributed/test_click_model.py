from support.ranks import LAUNCH, TESTS, run


def test_the_click_model_learns_and_goes_on_with_another_number_of_ranks(tmp_path):
    example = TESTS.parent / "examples" / "click_model.py"
    options = "--rows", 200, "--width", 4, "--batch-size", 256, "--checkpoint", tmp_path
    first, second = (run(*LAUNCH, "-n", n, example, *options, "--steps", steps) for n, steps in ((2, 20), (1, 80)))
    assert first[0] == second[0] == 0, (first, second)
    assert second[1].startswith("step 40")
    assert float(second[1].split()[-1]) < min(0.55, float(first[1].split()[-1]))
