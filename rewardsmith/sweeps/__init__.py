"""Many searches from one file. A cell is one run, and an arm is all that sets it apart but its task and repeat."""
