"""Prints the updates per second of d3rlpy's discrete CQL on a --trajectories file, as JSON.

python -m benchmarks.measure_d3rlpy DATASET THREADS UPDATES
"""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch

WARMUP_UPDATES = 20


def load_dataset(path: str) -> d3rlpy.dataset.MDPDataset:
    """Returns the steps of an .npz file. Images are stored as the stacks that it holds."""
    with np.load(path) as arrays:
        names = ("observations", "actions", "rewards", "terminated", "truncated")
        return d3rlpy.dataset.MDPDataset(*(arrays[name] for name in names))


def measure_update_rate(path: str, update_count: int) -> float:
    """Uses the networks, batch sizes and double Q targets of offline.py's SPEED_FLAGS."""
    dataset = load_dataset(path)
    if dataset.episodes[0].observations.ndim == 4:
        scaler = d3rlpy.preprocessing.PixelObservationScaler()
        encoder = d3rlpy.models.PixelEncoderFactory()
        options = {"batch_size": 32, "encoder_factory": encoder, "observation_scaler": scaler}
    else:
        options = {
            "batch_size": 128,
            "encoder_factory": d3rlpy.models.VectorEncoderFactory([128, 128]),
        }
    optimizer = d3rlpy.optimizers.RMSpropFactory(centered=False)
    agent = d3rlpy.algos.DiscreteCQLConfig(optim_factory=optimizer, **options).create()
    agent.build_with_dataset(dataset)
    # `fit` runs the same two calls, and also logs.
    for index in range(WARMUP_UPDATES + update_count):
        if index == WARMUP_UPDATES:
            start_time = time.monotonic()
        agent.update(dataset.sample_transition_batch(agent.batch_size))
    return update_count / (time.monotonic() - start_time)


def main() -> None:
    path, thread_count, update_count = sys.argv[1:]
    torch.set_num_threads(int(thread_count))
    print(json.dumps(measure_update_rate(path, int(update_count))))


if __name__ == "__main__":
    main()
