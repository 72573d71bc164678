"""Deep Q-learning (Mnih and others, 2015) with double estimates (van Hasselt and others, 2016) on CartPole-v1.

    pip install gymnasium
    python examples/dqn.py

Q-learning often forgets a good policy, so training stops at the first that lasts through all its trial episodes.
"""

import argparse
import copy
import random
import time

import gymnasium
import numpy as np

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn

ROUND, UPDATES, BATCH = 256, 128, 64  # a round is ROUND steps in the world, and then UPDATES updates
WARM_UP, EXPLORING, DISCOUNT, LONGEST = 1000, 8000, 0.99, 500


@danlu.no_grad()
def mean_return(values: nn.Module, episodes: int, seed: int) -> float:
    """Of the first episode in each of so many worlds, always taking the action of the highest value."""
    worlds = gymnasium.make_vec("CartPole-v1", episodes)
    seen, playing, total = worlds.reset(seed=seed)[0], np.ones(episodes, bool), 0.0
    while playing.any():
        seen, reward, failed, timed_out, _ = worlds.step(values(danlu.tensor(seen)).argmax(1).numpy())
        total += float(reward[playing].sum())
        playing &= ~(failed | timed_out)
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100_000, help="in the environment, at most")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.steps < WARM_UP + ROUND or options.seed < 0:
        parser.error(f"--steps must be at least {WARM_UP + ROUND}, and --seed at least 0")
    random.seed(options.seed)
    danlu.manual_seed(options.seed)
    values = nn.Sequential(nn.Linear(4, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2))
    target = copy.deepcopy(values)
    optimizer = danlu.optim.Adam(values.parameters(), lr=0.002)

    @danlu.hybridize
    def learn(rows: Tensor) -> None:
        states, actions, rewards, afters, alive = rows.split([4, 1, 1, 4, 1], dim=1)
        with danlu.no_grad():  # one network chooses the next action, and the other says what it is worth
            goal = rewards + DISCOUNT * alive * target(afters).gather(1, values(afters).argmax(1, keepdim=True))
        optimizer.zero_grad()
        F.smooth_l1_loss(values(states).gather(1, actions.long()), goal).backward()
        nn.utils.clip_grad_norm_(values.parameters(), 10)
        optimizer.step()

    world, memory = gymnasium.make("CartPole-v1"), np.empty((options.steps, 11), np.float32)
    seen, started = world.reset(seed=options.seed)[0], time.perf_counter()
    best, best_values = 0.0, values
    for step in range(1, options.steps + 1):
        if random.random() < max(0.04, 1 - step / EXPLORING):
            action = random.randrange(2)
        else:
            with danlu.no_grad():
                action = int(values(danlu.from_numpy(seen)).argmax())
        after, reward, failed, timed_out, _ = world.step(action)
        memory[step - 1] = (*seen, action, reward, *after, not failed)  # a time limit is no failure
        seen = world.reset()[0] if failed or timed_out else after
        if step < WARM_UP or step % ROUND:
            continue
        target.load_state_dict(values.state_dict())
        for rows in danlu.tensor(memory[danlu.randint(step, (UPDATES, BATCH)).numpy()]):
            learn(rows)
        if (score := mean_return(values, 50, options.seed + step)) > best:
            best, best_values = score, copy.deepcopy(values)
            print(f"{step} steps: return {score:.0f}, {time.perf_counter() - started:.0f} s", flush=True)
        if best == LONGEST:
            break
    print(f"mean return of 100 new episodes: {mean_return(best_values, 100, options.seed + 1):.1f}")


if __name__ == "__main__":
    main()
