"""Our SAC: its gradients, its replay, and what it learns."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rewardsmith.errors import InputError
from rewardsmith.rl import replay, sac, sac_networks
from rewardsmith.rl.config import require_learner, resolve_config
from rewardsmith.rl.replay import ReplayBuffer, Transitions
from rewardsmith.rl.sac_networks import MLP, Backend, ContinuousNetworks, DiscreteNetworks
from rewardsmith.rl.sb3 import Sb3Learner
from rewardsmith.rl.vec_env import to_numpy

SMALL = {"algo": "sac", "net": [32, 32], "minibatch": 32, "eval_episodes": 4, "learning_rate": 3e-3}
ROWS, CHOICES = 6, [2, 3]


def tensor(array):
    return torch.tensor(to_numpy(array), dtype=torch.float64)


def forward(layers, x, normed):
    for weight, bias in layers[:-1]:
        x = x @ weight + bias
        x = (torch.nn.functional.rms_norm(x, x.shape[-1:], eps=sac_networks.RMS_EPS) if normed else x).relu()
    return x @ layers[-1][0] + layers[-1][1]


def prepared(backend, discrete, masked=False):
    """Networks of two policies with large weights, a batch for them, and all that again for autograd."""
    rng = np.random.default_rng(0)

    def normal(size):
        return rng.normal(size=(2, 1, ROWS, size)).astype("f")

    net = (DiscreteNetworks if discrete else ContinuousNetworks)(backend, 3, CHOICES if discrete else 2, [8, 8], [0, 1])
    leaves = []
    for mlp in (net.actor, net.critics, net.targets):
        mlp.params += backend.asarray(0.2 * rng.normal(size=mlp.params.shape).astype("f"))
        leaves.append([[tensor(array).requires_grad_() for array in layer] for layer in mlp.layers])
    actions = rng.integers(2, size=(2, 1, ROWS, 2)).astype("f") if discrete else np.tanh(normal(2))
    labels = 1 - actions if discrete else normal(2).clip(-1, 1)
    labels[:, :, 0] = np.nan
    masks = [(normal(5) > 0) | (np.arange(5) < 4) if masked else normal(0) > 0 for _ in range(2)]
    batch = Transitions(normal(3), masks[0], actions, labels, normal(1), abs(normal(1)), normal(3), masks[1])
    noise = net.draw_noise(rng, (2, 1, ROWS))
    ours = Transitions(*map(backend.asarray, batch)), backend.asarray(noise)
    return net, ours, leaves, Transitions(*map(tensor, batch)), tensor(noise)


def assert_gradient(mlp, loss, layers):
    theirs = torch.autograd.grad(loss, [leaf for layer in layers for leaf in layer], retain_graph=True)
    np.testing.assert_allclose(to_numpy(mlp.grad), torch.cat([g.flatten(2) for g in theirs], 2), rtol=1e-3, atol=1e-5)


@pytest.fixture(params=["numpy", "torch"])
def backend(request, device):
    return Backend(device if request.param == "torch" else None)


def test_continuous_gradients_are_autograds(backend):
    net, ours, (actor, critics, targets), batch, noise = prepared(backend, discrete=False)

    def policy(obs):
        mean, spread = forward(actor, obs, False).chunk(2, -1)
        normal = torch.distributions.Normal(mean, (-2 + 3 * (spread + 0.7).tanh()).exp())
        drawn = mean + normal.scale * noise
        return mean, drawn, (normal.log_prob(drawn) + 2 * drawn.cosh().log()).sum(-1)

    def values(layers, obs, actions):
        return forward(layers, torch.cat([obs, actions], -1), True)

    later = values(targets, batch.next_obs, policy(batch.next_obs)[1].tanh()).amin(1, keepdim=True)
    errors = values(critics, batch.obs, batch.actions) - (batch.returns + batch.discounts * later).detach()
    net.critic_gradient(*ours)
    assert_gradient(net.critics, errors.square().sum() / 2 / ROWS, critics)

    mean, drawn, log_prob = policy(batch.obs)
    value = values(critics, batch.obs, drawn.tanh()).mean(1).sum()
    pull = torch.autograd.grad(value, drawn, retain_graph=True)[0].abs().mean((2, 3), keepdim=True)
    labels = batch.labels.clamp(-0.98, 0.98).nan_to_num()
    cross_entropy = (mean.cosh().log() - labels * mean) * batch.labels.isfinite()
    net.actor_gradient(*ours, 0.3, 2.0)
    assert_gradient(net.actor, (0.3 * log_prob.sum() - value + (2 * pull * cross_entropy).sum()) / ROWS, actor)


@pytest.mark.parametrize("masked", [False, True])
def test_discrete_gradients_are_autograds(backend, masked):
    net, ours, (actor, critics, targets), batch, _ = prepared(backend, discrete=True, masked=masked)

    def log_probs(obs, masks):
        logits = forward(actor, obs, False)
        logits = logits.masked_fill(masks == 0, -1e8) if masked else logits
        return torch.cat([part.log_softmax(-1) for part in logits.split(CHOICES, -1)], -1)

    def chosen(outputs, actions):
        return outputs.gather(-1, (actions + torch.tensor([0, 2])).long().expand(*outputs.shape[:3], 2))

    later = log_probs(batch.next_obs, batch.next_masks).exp() * forward(targets, batch.next_obs, True)
    wanted = batch.returns + batch.discounts * later.sum(-1, keepdim=True).amin(1, keepdim=True) / 2
    outputs = forward(critics, batch.obs, True)
    net.critic_gradient(*ours)
    errors = chosen(outputs, batch.actions).mean(-1, keepdim=True) - wanted.detach()
    assert_gradient(net.critics, errors.square().sum() / 2 / ROWS, critics)

    logs, values = log_probs(batch.obs, batch.masks), outputs.mean(1, keepdim=True).detach()
    parts = zip(values.split(CHOICES, -1), logs.exp().split(CHOICES, -1), strict=True)
    advantages = torch.cat([q - (q * p).sum(-1, keepdim=True) for q, p in parts], -1).detach()
    pull = (advantages * (batch.masks if masked else 1)).abs().mean((2, 3), keepdim=True)
    cross_entropy = -chosen(logs, batch.labels.nan_to_num()) * batch.labels.isfinite()
    net.actor_gradient(*ours, 0.3, 2.0)
    loss = (logs.exp() * (0.3 * logs - values)).sum() + (2 * pull * cross_entropy).sum()
    assert_gradient(net.actor, loss / ROWS, actor)


def test_the_optimizer_is_torchs_adam_on_whitened_inputs(backend):
    mlp, rng = MLP(backend, [3, 2], 1, False, [[0]]), np.random.default_rng(0)
    whitening, start = np.array([[2, 1], [1, 3]], "f"), tensor(mlp.params).reshape(4, 2)
    # Its rows are the weights of two observed inputs and of another, and the bias.
    change = torch.zeros(4, 2, dtype=torch.float64, requires_grad=True)
    adam, basis = torch.optim.Adam([change], lr=0.01), torch.block_diag(tensor(whitening), torch.eye(2))
    for count in range(1, 6):
        grad = rng.normal(size=(1, 1, 8)).astype("f")
        mlp.grad[...] = backend.asarray(grad)
        mlp.optimizer_step(0.01, count, backend.asarray(whitening[None, None]))
        adam.zero_grad()
        (basis @ change * tensor(grad).reshape(4, 2)).sum().backward()
        adam.step()
    np.testing.assert_allclose(to_numpy(mlp.params).reshape(4, 2), start + basis @ change.detach(), atol=1e-6)


def walked(buffer, steps):
    """One env's steps, each from a number to another, paid the first, and how it ended."""
    for here, there, ending in steps:
        none, discount = np.zeros((1, 0), bool), 0.5 * (ending != "terminated")
        buffer.add(Transitions(np.c_[here], none, 0, 0, here, discount, np.c_[there], none), np.array([bool(ending)]))
    drawn = buffer.sample(200, 3, np.random.default_rng(0))
    return set(zip(drawn.obs[:, 0], drawn.returns, drawn.discounts, drawn.next_obs[:, 0], strict=True))


def test_returns_stop_at_an_episodes_end_and_only_a_time_limit_is_bootstrapped():
    steps = [(1, 2, ""), (2, 4, ""), (4, 8, ""), (8, 9, "truncated"), (9, 16, ""), (16, 17, "terminated"), (20, 21, "")]
    # The last is that of an env which a pause has left somewhere else.
    assert walked(ReplayBuffer(1, 1, 0, 1), [*steps, (30, 31, "")]) == {
        *[(1, 3, 1 / 8, 8), (2, 6, 1 / 8, 9), (4, 8, 1 / 4, 9), (8, 8, 1 / 2, 9)],
        *[(9, 17, 0, 17), (16, 16, 0, 17), (20, 20, 1 / 2, 21), (30, 30, 1 / 2, 31)],
    }


def test_a_return_stops_before_a_burst_but_may_begin_with_one():
    buffer, nothing = ReplayBuffer(1, 1, 0, 1), np.zeros((1, 0), bool)
    for at in range(4):
        obs, action = np.array([[at]], "f"), np.zeros((1, 1))
        step = Transitions(obs, nothing, action, action, np.ones(1), np.ones(1), obs + 1, nothing)
        buffer.add(step, np.array([at == 3]), np.array([at == 2]))
    drawn = buffer.sample(100, 3, np.random.default_rng(0))
    assert {*zip(drawn.obs[:, 0], drawn.returns, drawn.next_obs[:, 0], strict=True)} == {
        (0, 2, 2),
        (1, 1, 2),
        (2, 2, 4),
        (3, 1, 4),
    }


def test_a_full_replay_forgets_its_oldest_steps_and_joins_no_others(monkeypatch):
    monkeypatch.setattr(replay, "MOST_BYTES", 24 * 10)
    drawn = walked(buffer := ReplayBuffer(1, 1, 0, 1), [(at, at + 1, "") for at in range(25)])
    assert len(buffer) == 10 and {(row[0], row[3]) for row in drawn} == {(at, min(at + 3, 25)) for at in range(16, 25)}


def test_a_replay_is_bounded_at_any_budget_and_width_and_saves_only_what_is_filled():
    buffer = ReplayBuffer(8, 2000, 0, 4)
    assert sum(getattr(value, "nbytes", 0) for value in vars(buffer).values()) < 65 * 2**20
    assert sum(getattr(value, "nbytes", 0) for value in buffer.state_dict().values()) < 100


@pytest.mark.parametrize("trainer", ["auto", "sb3"])
def test_only_a_paused_training_keeps_its_replay(describe, train, trainer):
    ((paused, over),) = train(describe(**SMALL, steps=64, envs=2, rollout=8, trainer=trainer), "s.x", pauses=[2])
    assert "replay" in paused.state["learner"] and "replay" not in over.state["learner"]


@pytest.mark.parametrize(
    ("env", "kind", "least"),
    [("Identity", "box", -3.0), ("Identity", "discrete", 0.0), ("Identity", "multi", 0.0), ("Masked", "multi", 0.0)],
)
def test_it_learns_to_give_back_what_it_is_shown(describe, train, env, kind, least):
    ((done,),) = train(describe(f"known.py:{env}", env_kwargs={"kind": kind}, steps=2048, gamma=0.1, **SMALL), "native")
    assert done.record.holdout.native_return >= least


@pytest.mark.parametrize(("rules", "value"), [({}, 1 / (1 - 0.8)), ({"end_on": "s.step == 3"}, 1 + 0.8 + 0.8**2)])
def test_the_value_of_a_start_is_its_discounted_return(describe, start, rules, value):
    task = {"horizon": 3, "episode": rules, "observe": ["step"], "gamma": 0.8, "steps": 768}
    _, learner = start(describe(**task, **SMALL), "1.0")
    learner.learn(3)
    inputs = np.concatenate([learner.normalize(np.zeros((1, 1, 1), "f")), np.zeros((1, 1, 1), "f")], -1)
    values = to_numpy(learner.net.critics.forward(learner.backend.asarray(inputs[:, None]))[0])
    np.testing.assert_allclose(values * learner.values.scale + learner.values.shift, value, atol=0.1)


def test_a_rewards_size_changes_nothing(describe, start):
    policies = []
    for reward in ("s.x", "s.x * 2.0**-60", "s.x * 2.0**60"):
        _, learner = start(describe(**SMALL, steps=256, rollout=8), reward)
        learner.learn(4)
        policies.append(learner.policy(0).weights)
    np.testing.assert_equal(policies[1:], [policies[0]] * 2)


@pytest.mark.parametrize("name", [None, "CartPole-v1"])
def test_a_policy_learns_the_same_beside_a_broken_one_and_on_torch(describe, start, monkeypatch, device, name):
    env, policies = describe(name, **SMALL, steps=64, envs=2, rollout=8, trainer="population"), []
    for rewards, on in ((["s.step"], None), (["1 / (s.step - 4)", "0.0", "s.step"], None), (["s.step"], device)):
        monkeypatch.setattr(sac, "Backend", lambda _, on=on: Backend(on))
        vec_env, learner = start(env, *rewards)
        learner.learn(4)
        assert list(vec_env.faults) == [0] * (len(rewards) > 1)
        policies.append(np.concatenate(learner.policy(len(rewards) - 1).weights, axis=None))
    assert isinstance(learner.net.actor.params, torch.Tensor)
    np.testing.assert_allclose(policies[1:], [policies[0]] * 2, atol=2e-3)


def test_a_trial_that_sb3s_sac_began_is_finished_by_it(describe, start):
    env = describe(**SMALL, steps=64, envs=2, rollout=8)
    stored = resolve_config(replace(env, task=env.task.updated("train", trainer="sb3")))
    assert isinstance(start(env, "s.x", **vars(stored))[1], Sb3Learner)
    assert isinstance(start(env, "s.x")[1], sac.SAC)


def test_sb3s_sac_refuses_discrete_actions(describe):
    with pytest.raises(InputError, match="Use --trainer auto"):
        require_learner(describe("CartPole-v1", algo="sac", trainer="sb3"))
