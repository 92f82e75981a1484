def reward(s):
    return {
        "comfort": -0.2 * s.error,
        "energy": -0.02 * s.energy_kwh,
        "frost": -2.0 * (s.temp_c < 10),
    }
