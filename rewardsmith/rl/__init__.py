"""Training policies on rewards, and evaluating them. `runner` is the way in, and `learner` lists the algorithms."""
