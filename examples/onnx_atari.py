"""Runs an Atari episode with an exported policy, without tfdqn or TensorFlow.

tfdqn export --game=pong --format=onnx
python onnx_atari.py checkpoints/pong/policy.onnx
"""

import json
import sys
from pathlib import Path

import ale_py
import gymnasium
import onnxruntime

description = json.loads(Path(f"{sys.argv[1]}.json").read_text())
settings = description["preprocessing"]
session = onnxruntime.InferenceSession(sys.argv[1])

gymnasium.register_envs(ale_py)
env = gymnasium.make(
    f"ALE/{description['game'].title().replace('_', '')}-v5",
    frameskip=1,
    repeat_action_probability=settings["sticky_actions"],
    full_action_space=settings["full_action_space"],
)
env = gymnasium.wrappers.AtariPreprocessing(env, settings["random_starts"], settings["frame_skip"])
padding = "reset" if settings["history_fill"] == "first" else "zero"
env = gymnasium.wrappers.FrameStackObservation(
    env, settings["history_length"], padding_type=padding
)

state, _ = env.reset(seed=0)
score, done = 0.0, False
while not done:
    [action] = session.run(["action"], {"states": state[None]})[0]
    state, reward, terminated, truncated, _ = env.step(description["actions"][action]["env_action"])
    score += reward
    done = terminated or truncated
print(f"score {score}")
