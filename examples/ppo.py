"""Proximal policy optimisation (Schulman and others, 2017) balances Gymnasium's CartPole-v1.

pip install gymnasium
python examples/ppo.py
"""

import argparse
import time

import gymnasium
import numpy as np

import danlu
import danlu.nn.functional as F
from danlu import Tensor, nn
from danlu.distributions import Categorical

WORLDS, HORIZON, PASSES = 8, 32, 20  # a round is HORIZON steps in each world, and then PASSES updates
DISCOUNT, TRACE, CLIP = 0.98, 0.8, 0.2


def network(outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


@danlu.no_grad()
def explore(
    worlds: gymnasium.vector.VectorEnv, seen: np.ndarray, actor: nn.Module, critic: nn.Module
) -> tuple[np.ndarray, list[Tensor]]:
    """The latest observations, and a round's states, actions, their log-probabilities, advantages and returns."""
    rows = []
    for _ in range(HORIZON):
        action = Categorical(logits=actor(danlu.from_numpy(seen))).sample().numpy()
        after, reward, failed, timed_out, _ = worlds.step(action)
        ended = failed | timed_out
        rows.append((seen, action, reward.astype(np.float32), after, ~failed, ~ended))
        seen = worlds.reset(options={"reset_mask": ended})[0] if ended.any() else after
    states, actions, rewards, afters, alive, going = (danlu.tensor(np.stack(x)) for x in zip(*rows, strict=True))
    values = critic(states).squeeze(2)
    advantages = rewards + DISCOUNT * alive * critic(afters).squeeze(2) - values  # a time limit is no failure
    for step in reversed(range(HORIZON - 1)):
        advantages[step] += DISCOUNT * TRACE * going[step] * advantages[step + 1]
    chances = Categorical(logits=actor(states)).log_prob(actions)
    return seen, [x.flatten(0, 1) for x in (states, actions, chances, advantages, advantages + values)]


@danlu.no_grad()
def mean_return(actor: nn.Module, episodes: int, seed: int) -> float:
    """Of the first episode in each of so many worlds, always taking the likeliest action."""
    worlds = gymnasium.make_vec("CartPole-v1", episodes)
    seen, playing, total = worlds.reset(seed=seed)[0], np.ones(episodes, bool), 0.0
    while playing.any():
        seen, reward, failed, timed_out, _ = worlds.step(actor(danlu.tensor(seen)).argmax(1).numpy())
        total += float(reward[playing].sum())
        playing &= ~(failed | timed_out)
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=50_000, help="in the environment")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rounds = options.steps // (WORLDS * HORIZON)
    if rounds < 1 or options.seed < 0:
        parser.error(f"--steps must be at least {WORLDS * HORIZON}, and --seed at least 0")
    danlu.manual_seed(options.seed)
    actor, critic = network(2), network(1)
    parameters = [*actor.parameters(), *critic.parameters()]
    optimizer = danlu.optim.Adam(parameters, lr=0.001, eps=1e-5)
    schedule = danlu.optim.lr_scheduler.LinearLR(optimizer, 1, 0, rounds)

    @danlu.hybridize
    def learn(states: Tensor, actions: Tensor, chances: Tensor, advantages: Tensor, returns: Tensor) -> None:
        optimizer.zero_grad()
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        ratio = (-F.cross_entropy(actor(states), actions, reduction="none") - chances).exp()
        gain = danlu.minimum(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
        (0.5 * F.mse_loss(critic(states).squeeze(1), returns) - gain).backward()
        nn.utils.clip_grad_norm_(parameters, 0.5)
        optimizer.step()

    by_hand = {"autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED}
    worlds = gymnasium.make_vec("CartPole-v1", WORLDS, vectorization_mode="sync", vector_kwargs=by_hand)
    seen, started = worlds.reset(seed=options.seed)[0], time.perf_counter()
    for number in range(1, rounds + 1):
        seen, experience = explore(worlds, seen, actor, critic)
        for _ in range(PASSES):
            learn(*experience)
        schedule.step()
        if number % 40 == 0:
            score, seconds = mean_return(actor, 10, options.seed + 100), time.perf_counter() - started
            print(f"{number * WORLDS * HORIZON} steps: return {score:.0f}, {seconds:.0f} s", flush=True)
    print(f"mean return of 100 new episodes: {mean_return(actor, 100, options.seed + 200):.1f}")


if __name__ == "__main__":
    main()
