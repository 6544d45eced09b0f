"""Learning from sampled costs: the driver, the learners, observations and certificates."""
