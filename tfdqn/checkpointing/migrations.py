"""Converts the spec and training state of older checkpoints to the current format.

config/formats.py does the same for settings. Formats 1 to 3 share one layout.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from tfdqn.common.specs import OBSERVATION
from tfdqn.common.transitions import State

if TYPE_CHECKING:
    from tfdqn.checkpointing.checkpoints import Checkpoint

_NAMED_ENTRIES_FORMAT = 4
_SUM_NAMES = ("updates", "loss", "q", "q_squared", "td_error", "gradient_norm")


def migrate_spec(fields: dict[str, Any], format_version: int) -> dict[str, Any]:
    """Returns a manifest's spec as `EnvSpec.from_json` reads it."""
    if format_version >= _NAMED_ENTRIES_FORMAT:
        return fields
    fields = dict(fields)
    shape, dtype = fields.pop("frame_shape"), fields.pop("dtype")
    entry = {"shape": shape, "dtype": dtype, "kind": "image" if len(shape) == 3 else "vector"}
    return fields | {"entries": {OBSERVATION: entry}}


def migrate_state(state: State, checkpoint: Checkpoint) -> State:
    """Returns a checkpoint's training state under the current keys."""
    if checkpoint.format_version >= _NAMED_ENTRIES_FORMAT:
        return state
    config, best_score = checkpoint.metadata.config, state["judge"]["best_score"]
    threshold = config.success_threshold
    has_succeeded = threshold is not None and best_score is not None and best_score >= threshold
    is_custom_replay = "replay" in checkpoint.metadata.parts
    return {
        "collector": {
            "envs": state["envs"] | {"newest": [None] * config.num_envs, "extremes": []},
            "actor": state["actor"] | {"memory": {}},
            "pending_actions": None,
        },
        "fingerprint": {},
        "replay": _migrate_replay(state["replay"], config.num_envs, is_custom_replay),
        "calibrator": {},
        "evaluator": {
            "evaluated": state["judge"]["evaluated"],
            "recent_scores": [],
            "step_count": 0,
        },
        "best_score": {
            "best_score": best_score,
            "is_confirmed": has_succeeded or config.judge != "evaluation",
        },
        "metrics": _migrate_metrics(state["tally"]),
        "timer": state["clock"],
        "trainer": {"pending": _migrate_pending_batch(state["trainer"]["lesson"]), "learned": None},
        "logs": state["logs"],
    }


def _migrate_replay(state: State, env_count: int, is_custom: bool) -> State:
    # A custom replay may be a subclass of the built-in one, and then has its keys.
    if is_custom and not {"slots", "newest", "frames", "sampler"} <= state.keys():
        return state
    sampler = state["sampler"]
    capacity = len(sampler["priorities"] if "priorities" in sampler else sampler["open"])
    return state | {
        "storage": {OBSERVATION: state["frames"]},
        "capacities": np.full(env_count, capacity),
        "step_count": 0,  # Only a growing replay reads it.
    }


def _migrate_metrics(state: State) -> State:
    def name_sums(values: np.ndarray) -> dict[str, float]:
        return dict(zip(_SUM_NAMES, values.tolist(), strict=True))

    return state | {
        "sums": name_sums(state["_sums"]),
        "sums_at_log": name_sums(state["_sums_at_summary"]),
        "sums_at_episode_start": [name_sums(row) for row in state["_sums_at_episode_start"]],
        "info_sums": {},
    }


def _migrate_pending_batch(fields: list[Any] | None) -> State | None:
    if fields is None:
        return None
    (s_tm1, a_tm1, r_t, discount_t, s_t, weights, keys), target_outputs = fields
    arrays = {"a_tm1": a_tm1, "r_t": r_t, "discount_t": discount_t, "weights": weights}
    arrays |= {f"s_tm1/{OBSERVATION}": s_tm1, f"s_t/{OBSERVATION}": s_t}
    # Shaped (updates, passes, ...), with no passes for a convolutional network.
    for time, outputs in zip(("t", "tm1"), target_outputs.swapaxes(0, 1), strict=False):
        arrays[f"target/{time}/outputs"] = outputs
    return {"arrays": arrays, "keys": keys}
