"""Writes tests/stored_runs/format-<N> for the current format: python -m scripts.store_runs

Run it whenever an unreleased format changes. The runs of a released format must stay as they are.
"""

import contextlib
import dataclasses
import json
import shutil
from pathlib import Path

import tfdqn
from tfdqn.config.formats import FORMAT_VERSION

_COMMON_SETTINGS = {
    "ckpt_dir": ".",
    "train_steps": 120,
    "checkpoint_steps": 60,
    "log_steps": 40,
    "num_envs": 2,
    "max_episode_steps": 30,
    "batch_size": 2,
    "replay_size": 60,
    "replay_start_size": 40,
    "hidden_units": (4,),
    "precision": "float32",
    "eval_steps": 120,
    "eval_episodes": 1,
}
_SETTINGS_BY_GAME: dict[str, dict] = {
    "CartPole-v1": {},
    "breakout": {
        "history_length": 2,
        "sticky_actions": 0.25,
        "downsample": 2,
        "conv_layers": ("2x4s2", "2x4s4"),
        "update_freq": 8,
    },
}


def main() -> None:
    """Replaces the stored runs of the current format, each with its `Result` as JSON."""
    directory = Path(__file__).parents[1] / "tests" / "stored_runs" / f"format-{FORMAT_VERSION}"
    if directory.exists():
        shutil.rmtree(directory)
    directory.mkdir()
    with contextlib.chdir(directory):
        for game, settings in _SETTINGS_BY_GAME.items():
            result = tfdqn.train(tfdqn.Config(game=game, **_COMMON_SETTINGS, **settings))
            (result.run_dir / ".lock").unlink()
            fields = dataclasses.asdict(result) | {"run_dir": game}
            del fields["profile"]
            Path(f"{game}.json").write_text(json.dumps(fields) + "\n")


if __name__ == "__main__":
    main()
