def guide(s):
    return np.ones((len(s.x), 1))
