"""A Gymnasium environment to copy. Its table P is all that lpmdp needs to model it."""

import gymnasium
import numpy as np

LEFT, RIGHT = 0, 1


class Corridor(gymnasium.Env):
    """Walk to either end of a slippery corridor. The near end pays 1, the far end 10, a step -1."""

    def __init__(self, length: int = 8, slip: float = 0.1):
        self.observation_space = gymnasium.spaces.Discrete(length)
        self.action_space = gymnasium.spaces.Discrete(2)
        self.initial_state_distrib = np.eye(length)[1]

        def outcome(probability: float, cell: int) -> tuple[float, int, float, bool]:
            if 0 <= cell < length:
                return probability, cell, -1.0, False
            return probability, min(max(cell, 0), length - 1), 1.0 if cell < 0 else 10.0, True

        # P[state][action] lists (probability, next state, reward, terminated).
        self.P = {
            cell: {
                action: [outcome(1 - slip, cell + move), outcome(slip, cell - move)]
                for action, move in ((LEFT, -1), (RIGHT, 1))
            }
            for cell in range(length)
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.choice(len(self.P), p=self.initial_state_distrib))
        return self.cell, {}

    def step(self, action):
        outcomes = self.P[self.cell][action]
        chosen = self.np_random.choice(len(outcomes), p=[outcome[0] for outcome in outcomes])
        _, self.cell, reward, terminated = outcomes[chosen]
        return self.cell, reward, terminated, False, {}
