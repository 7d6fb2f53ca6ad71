"""The agent: action selection, exploration, the loss, and the learner that minimizes it."""
