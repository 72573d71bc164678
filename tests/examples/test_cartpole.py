"""PPO and DQN, for a few rounds."""

import pytest

pytest.importorskip("gymnasium")


@pytest.mark.parametrize(("name", "steps"), [("ppo", 2560), ("dqn", 2560)])
def test_the_pole_stays_up_longer_than_by_chance(run, name, steps):
    assert float(run(name, f"--steps={steps}").split()[-1]) > 40  # random actions last for about 22 steps
