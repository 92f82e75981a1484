"""The names of the files that jobs leave in a run folder."""

RESULT = "result.json"
CHECKPOINT = "checkpoint.npz"
POLICY = "policy.npz"
EPISODES = "episodes.npz"
LATEST_EPISODES = "latest-episodes.npz"
STAGE_FILES = (CHECKPOINT, POLICY, EPISODES, LATEST_EPISODES)
# Only while the best checkpoint of the whole training is not the one that is kept.
PEAK_POLICY = "peak.npz"
# Only with a combiner that keeps state.
COMBINER = "combiner.npz"
LOOPS = "loops.json"
LEADS = "leads.npz"
ANALYSIS = "analysis"
# What a run starts from, if anything.
START_REWARD, START_POLICY = "start/reward.py", "start/policy.npz"
