{
  "defaults": [{"task": "Puck"}, "_self_"],
  "pipeline": "gpu", "sim_device": "cuda:0", "rl_device": "cuda:0", "headless": false
}
