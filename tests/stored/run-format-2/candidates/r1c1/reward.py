def reward(s, prev):
    return {"progress": prev.gap - s.gap}
