"""The names of the files that jobs leave in a run folder."""

CHECKPOINT = "checkpoint.pt"
POLICY = "policy.npz"
EPISODES = "episodes.npz"
LATEST_EPISODES = "latest-episodes.npz"
STAGE_FILES = (CHECKPOINT, POLICY, EPISODES, LATEST_EPISODES)
LEADS = "leads.npz"
ANALYSIS = "analysis"
