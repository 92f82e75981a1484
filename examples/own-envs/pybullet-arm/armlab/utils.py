import numpy as np
import yaml


def load_config(path):
    with open(path) as f:
        return yaml.safe_load(f)


def sample_target(rng, radius, angle):
    r, a = rng.uniform(*radius), rng.uniform(*angle)
    return np.array([r * np.cos(a), r * np.sin(a)])
