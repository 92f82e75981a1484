{"name": "Puck", "env": {"numEnvs": 512, "episodeLength": 31, "resets": "after", "fault": "", "trigger": 0.125}}
