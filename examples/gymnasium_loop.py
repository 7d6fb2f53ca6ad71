"""Runs one episode with a trained policy: python gymnasium_loop.py checkpoints/pong"""

import sys

import tfdqn

policy = tfdqn.load(sys.argv[1])
env = policy.make_env()  # Or your own gymnasium.make(...).

observation, _ = env.reset(seed=0)
policy.reset()
score, done = 0.0, False
while not done:
    observation, reward, terminated, truncated, _ = env.step(policy(observation))
    score += reward
    done = terminated or truncated
print(f"score {score}")
