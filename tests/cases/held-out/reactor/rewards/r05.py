import numpy as np

MEMORY = {"on_stream": False, "average": 0.0}


def reward(s, prev, mem):
    on_stream = (s.temperature > 72.0) & (s.product > 0.4) & (s.flow > 0.1)
    started = on_stream & ~mem.on_stream
    mem.on_stream = mem.on_stream | on_stream
    mem.average = 0.6 * mem.average + 0.4 * s.profit
    return {
        "smoothed_profit": 2.0 * mem.average,
        "start_up": 3.0 * started,
        "heating_fast": -0.02 * (s.temperature > 85.0) * np.maximum(s.temperature - prev.temperature, 0.0),
        "relief": -8.0 * s.relief,
    }
