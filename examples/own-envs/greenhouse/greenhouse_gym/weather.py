import glob
import os
from functools import cache

import numpy as np

import config


def list_days():
    return sorted(glob.glob(os.path.join(config.WEATHER_DIR, "*.csv")))


@cache
def load_day(path):
    """Hourly rows of hour, outside temperature (C) and sun (W/m2)."""
    return np.loadtxt(path, delimiter=",", skiprows=1)
