"""A recurrent policy, trained by sb3-contrib's RecurrentPPO.

    rewardsmith train examples/trainers/cue.toml sparse --trainer examples/trainers/recurrent.py:train
"""

from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env


class Policy:
    """It carries the LSTM's state from one step to the next. `reset` is called before each episode."""

    def __init__(self, model):
        self.model, self.state = model, None

    def reset(self):
        self.state = None

    def __call__(self, obs):
        action, self.state = self.model.predict(obs, state=self.state, deterministic=True)
        return action


def train(make_env, steps, seed):
    envs = make_vec_env(make_env, n_envs=8, seed=seed)
    network = {"lstm_hidden_size": 32, "net_arch": [32]}
    settings = {"n_steps": 32, "batch_size": 128, "n_epochs": 4, "learning_rate": 3e-3, "ent_coef": 0.01}
    model = RecurrentPPO("MlpLstmPolicy", envs, policy_kwargs=network, seed=seed, device="cpu", **settings)
    model.learn(steps)
    model.save("recurrent")  # It ends up in the stage's trainer-files.zip.
    return Policy(model)
