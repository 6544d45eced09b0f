"""What a model is: states, actions, dynamics, policies, constraints and the occupancy LP."""
