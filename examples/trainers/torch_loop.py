"""PPO as a plain torch loop, for a Discrete or a Box action space, with action masks if the env has them.

    rewardsmith train benchmarks/tasks/cartpole.toml native --steps 20000 --trainer examples/trainers/torch_loop.py:train
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical, Independent, Normal

ROLLOUT, MINIBATCH, EPOCHS = 512, 128, 8
LEARNING_RATE, GAMMA, GAE_LAMBDA, CLIP = 2e-3, 0.98, 0.9, 0.2


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


class Agent(nn.Module):
    def __init__(self, env):
        super().__init__()
        self.observations, self.discrete = env.observation_space, isinstance(env.action_space, gym.spaces.Discrete)
        inputs, self.outputs = gym.spaces.flatdim(env.observation_space), gym.spaces.flatdim(env.action_space)
        self.actor, self.critic = mlp(inputs, self.outputs), mlp(inputs, 1)
        self.log_std = nn.Parameter(torch.zeros(self.outputs))

    def inputs(self, obs, masks=None):
        flat = torch.tensor(gym.spaces.flatten(self.observations, obs), dtype=torch.float32)
        return flat, torch.tensor(np.ones(self.outputs, bool) if masks is None else masks)

    def distribution(self, obs, masks):
        if self.discrete:
            return Categorical(logits=self.actor(obs).masked_fill(~masks, -1e8))
        return Independent(Normal(self.actor(obs), self.log_std.exp()), 1)


def train(make_env, steps, seed):
    torch.manual_seed(seed)
    env = make_env()
    masks_of = getattr(env, "action_masks", lambda: None)
    agent = Agent(env)
    optimizer = torch.optim.Adam(agent.parameters(), LEARNING_RATE)
    obs, _ = env.reset(seed=seed)

    for start in range(0, steps, ROLLOUT):
        rollout = []
        for _ in range(min(ROLLOUT, steps - start)):
            seen, masks = agent.inputs(obs, masks_of())
            with torch.no_grad():
                action = agent.distribution(seen, masks).sample()
            obs, reward, terminated, truncated, _ = env.step(action.numpy())
            ends = torch.tensor([reward, terminated, terminated or truncated])
            rollout.append((seen, masks, action, agent.inputs(obs)[0], ends))
            if terminated or truncated:
                obs, _ = env.reset()
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - start / steps)
        update(agent, optimizer, *map(torch.stack, zip(*rollout)))

    env.close()
    torch.save(agent.state_dict(), "agent.pt")  # It ends up in the stage's trainer-files.zip.

    @torch.no_grad()
    def policy(obs, action_masks=None):
        return agent.distribution(*agent.inputs(obs, action_masks)).mode

    return policy


def update(agent, optimizer, obs, masks, actions, next_obs, ends):
    rewards, terminated, done = ends.T
    with torch.no_grad():
        values, old_log_probs = agent.critic(obs)[:, 0], agent.distribution(obs, masks).log_prob(actions)
        advantages = rewards + GAMMA * (1 - terminated) * agent.critic(next_obs)[:, 0] - values
    for step in reversed(range(len(obs) - 1)):
        advantages[step] += GAMMA * GAE_LAMBDA * (1 - done[step]) * advantages[step + 1]
    returns = advantages + values
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)

    for _ in range(EPOCHS):
        for rows in torch.randperm(len(obs)).split(MINIBATCH):
            ratio = (agent.distribution(obs[rows], masks[rows]).log_prob(actions[rows]) - old_log_probs[rows]).exp()
            surrogate = torch.min(ratio * advantages[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[rows])
            value_loss = (agent.critic(obs[rows])[:, 0] - returns[rows]).square().mean()
            optimizer.zero_grad()
            (0.5 * value_loss - surrogate.mean()).backward()
            optimizer.step()
