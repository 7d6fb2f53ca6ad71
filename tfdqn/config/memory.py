"""Estimates a run's memory before it is allocated, and rejects a run that cannot fit."""

import itertools
import math
from pathlib import Path

import numpy as np
import psutil

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import CELL_EMBEDDING_UNITS, ArraySpec, EnvSpec
from tfdqn.config.resolution import compute_replay_capacity, format_flag
from tfdqn.config.schema import ResolvedConfig
from tfdqn.config.sections import NetworkConfig
from tfdqn.config.validation import parse_conv_layers

_SLOT_BYTES = 80  # An upper bound on replay's metadata per step.
_COMPRESSION_RATIO = 8  # The median Atari game's is 11, and the lowest 2.6.
# float32 copies: three networks, a gradient, up to three optimizer slots, and a checkpoint buffer.
_BYTES_PER_WEIGHT = 4 * 8
_CGROUP_LIMIT_PATHS = (  # Of versions 2 and 1, as a container sees them.
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)
_BYTES_PER_ACTIVATION = 4 * 3  # The online pass, its gradient and the target pass.


def check_memory(
    config: ResolvedConfig, spec: EnvSpec, env_bytes: int = 0, dataset_frames: int = 0
) -> None:
    """Raises TfdqnError, naming the largest consumer, if the run exceeds the memory limit.

    `env_bytes` is the memory of all environment instances, once it has been measured.
    `dataset_frames` is the size of --dataset, once it has been opened.
    """
    state_bytes = 4 * spec.count_recurrent_values(config.recurrent_units)
    stored_bytes = float(_SLOT_BYTES + state_bytes)
    for entry in spec.entries.values():
        frame_bytes = math.prod(entry.shape) * np.dtype(entry.dtype).itemsize
        is_compressed = config.is_compressed(entry)
        stored_bytes += frame_bytes / _COMPRESSION_RATIO if is_compressed else frame_bytes
        state_bytes += frame_bytes * config.history_length
    weight_count, activation_count = estimate_network_size(config, spec)
    states_per_sample = config.window_steps + 1 if config.recurrent_units else 2
    states_per_batch = config.batch_size * states_per_sample
    # One step's batches are sampled while the previous step's are learned.
    batch_count = 2 * math.ceil(config.num_envs / config.update_freq)

    def format_flags(*names: str) -> str:
        return " with ".join(format_flag(config, name) for name in names)

    network_flags = ("hidden_units", "conv_layers") if spec.is_image else ("hidden_units",)
    required = {
        f"Replay ({format_flags('replay_size')})": stored_bytes
        * (0 if config.offline else compute_replay_capacity(config, config.train_steps)),
        f"The dataset ({format_flags('dataset')})": stored_bytes * dataset_frames,
        f"Batches ({format_flags('batch_size', 'update_freq')})": states_per_batch
        * (batch_count * state_bytes + activation_count * _BYTES_PER_ACTIVATION / 2),
        f"The network ({format_flags(*network_flags)})": weight_count * _BYTES_PER_WEIGHT,
        f"Environments ({format_flags('num_envs')})": env_bytes + 3 * state_bytes * config.num_envs,
    }
    total, available = sum(required.values()), get_memory_limit()
    if total > available:
        largest = max(required, key=lambda name: required[name])
        raise TfdqnError(
            f"This run needs about {total / 1e9:,.1f} GB of memory, and the machine has "
            f"{available / 1e9:,.1f} GB. {largest}: {required[largest] / 1e9:,.1f} GB."
        )


def get_memory_limit() -> int:
    """Returns the bytes of physical memory, or a container's lower limit."""
    limits = [path.read_text().strip() for path in _CGROUP_LIMIT_PATHS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in limits if text != "max")])


def estimate_network_size(config: NetworkConfig, spec: EnvSpec) -> tuple[int, int]:
    """Returns the built-in network's approximate weight count, and its activations per state."""
    encoders = [_estimate_encoder_size(config, entry) for entry in spec.inputs.values()]
    weight_count, activation_count, feature_count = map(sum, zip(*encoders, strict=True))
    is_implicit = config.values == "implicit"
    outputs_per_action = 1 if config.values == "scalar" or is_implicit else config.atoms
    widths = [feature_count, *config.hidden_units, spec.num_actions * outputs_per_action]
    stream_count = 2 if config.dueling and config.split_streams else 1
    *hidden_counts, output_count = (a * b for a, b in itertools.pairwise(widths))
    dense_count = stream_count * sum(hidden_counts) + output_count
    units = config.recurrent_units
    weight_count += dense_count * (2 if config.noisy else 1) + 3 * units * (
        units + widths[1] + spec.num_actions
    )
    return weight_count, activation_count + sum(widths) * (config.atoms if is_implicit else 1)


def _estimate_encoder_size(config: NetworkConfig, entry: ArraySpec) -> tuple[int, int, int]:
    """Returns the counts of weights, activations and output features."""
    channels, *sides = entry.state_shape(config.history_length)
    sides = [side // config.get_downsample_factor(entry) for side in sides]
    weight_count, activation_count = 0, channels * (1 + entry.category_count) * math.prod(sides)
    if entry.category_count:
        weight_count += channels * (1 + entry.category_count) * CELL_EMBEDDING_UNITS
        channels = CELL_EMBEDDING_UNITS
    cell_size = channels * math.prod(sides) if entry.kind == "grid" and config.pooling else 0
    for layer in parse_conv_layers(config.conv_layers) if entry.is_spatial else ():
        border = 0 if layer.is_padded or layer.size > min(sides) else layer.size - 1
        sides = [math.ceil((side - border) / layer.stride) for side in sides]
        weight_count += layer.size**2 * channels * layer.filters
        channels = layer.filters
        activation_count += channels * math.prod(sides)
    pooled_size = math.prod(math.ceil(side / (config.pooling or 1)) for side in sides)
    return weight_count, activation_count, channels * pooled_size + cell_size
