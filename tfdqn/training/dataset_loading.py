"""Validates the episodes of --dataset and loads them into replay. Imports no TensorFlow."""

import contextlib
import dataclasses
import logging
import statistics
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import ACTION_MASK, OBSERVATION, EnvSpec
from tfdqn.common.transitions import State
from tfdqn.config.memory import check_memory
from tfdqn.config.schema import ResolvedConfig
from tfdqn.config.sections import EnvConfig, ReplayConfig
from tfdqn.evaluation.minari_writer import METADATA_FILE_NAME
from tfdqn.replay.dataset_replay import DatasetReplay, make_dataset_replay
from tfdqn.training.dataset_interface import DatasetReader, RecordedEpisode
from tfdqn.training.minari_reader import MinariReader
from tfdqn.training.npz_reader import NpzReader

_log = logging.getLogger(__name__)

# What zipfile, NumPy, h5py, PyArrow and Minari raise for a malformed file.
_LIBRARY_ERRORS = (
    *(OSError, EOFError, zlib.error, zipfile.BadZipFile),
    *(AssertionError, LookupError, RuntimeError, TypeError),
)


def load_dataset(config: ResolvedConfig, spec: EnvSpec, step_limit: int) -> DatasetReplay:
    """Returns a replay with the episodes of `config.dataset`.

    Args:
        config: The run's settings. They determine training rewards, frame stacks and sampling.
        spec: The run's observations and actions.
        step_limit: The length at which the run truncates episodes.

    Raises:
        TfdqnError: The dataset is missing, malformed, too large, or does not match `spec`.
    """
    path, scores = Path(config.dataset), list[float]()
    with _translate_read_errors(str(path)), _open_reader(path, spec, config, step_limit) as reader:
        if reader.frame_count <= 0:
            raise ValueError("it has no steps")
        check_memory(config, spec, dataset_frames=reader.frame_count)
        replay_config = config.get_section(ReplayConfig)
        replay_config = dataclasses.replace(replay_config, batch_size=config.dataset_batch_size)
        replay = make_dataset_replay(replay_config, spec, reader.frame_count)
        loader, frames_left = _EpisodeLoader(config, spec, replay), reader.frame_count
        for index, episode in enumerate(reader.iterate_episodes()):
            frames_left -= len(episode.rewards) + 1
            if frames_left < 0:
                break
            with _translate_read_errors(f"{path}, episode {index}"):
                loader.load_episode(episode)
            scores.append(float(episode.rewards.sum(dtype=np.float64)))
        if frames_left:
            raise ValueError("its episodes do not have the total_steps of its metadata")
    replay.digest = loader.compute_digest()
    _log.info(
        "Loaded %s steps from %s (episodes: %s, mean score: %.2f)",
        *(f"{reader.frame_count - len(scores):,}", path, f"{len(scores):,}"),
        statistics.fmean(scores),
    )
    return replay


def check_dataset_unchanged(
    dataset: DatasetReplay, replay_state: State, config: ResolvedConfig
) -> None:
    """Raises TfdqnError unless `dataset` has the content that a checkpoint was trained on."""
    if dataset.digest != replay_state["digest"]:
        raise TfdqnError(
            f"--dataset {config.dataset} differs from the data that this run was trained on. Pass "
            "the original, or start another run with --tag=NAME, and --init_from to keep the "
            "weights."
        )


class _EpisodeLoader:
    """Validates episodes, applies the reward settings of `envs/wrappers.py`, and stores them."""

    def __init__(self, config: EnvConfig, spec: EnvSpec, replay: DatasetReplay) -> None:
        self._config, self._spec, self._replay = config, spec, replay
        self._penalty_weights = np.divide(config.reward_penalty, 1.0)
        if config.reward_penalty and config.observation_scale:
            self._penalty_weights /= config.observation_scale
        # One hash per entry, so that the digest does not depend on the block size.
        self._hashes = {name: xxhash.xxh3_128() for name in [*spec.entries, "steps"]}

    def load_episode(self, episode: RecordedEpisode) -> None:
        config, actions = self._config, self._convert_actions(episode.actions)
        with np.errstate(over="ignore"):
            rewards = episode.rewards.astype(np.float32)
        _check_finite("rewards", rewards)
        penalties, start = [], 0
        for frames in episode.frames:
            for name, array in frames.items():
                _check_finite("observations", array)
                self._hashes[name].update(array.data)
            if (masks := frames.get(ACTION_MASK)) is not None:
                taken = actions.reshape(len(actions), -1)[start:][: len(masks)]
                if not np.take_along_axis(masks[: len(taken)], taken, axis=1).all():
                    raise ValueError("it takes an action that its action mask excludes")
                start += len(masks)
            if config.reward_penalty:
                penalties.append(np.abs(frames[OBSERVATION]) @ self._penalty_weights)
            self._replay.append_frames(frames)

        terminal = episode.life_lost & config.terminal_on_life_loss
        terminal[-1] |= episode.terminated
        for array in (np.array([len(actions)]), actions, rewards, terminal):
            self._hashes["steps"].update(array.tobytes())
        if config.clip_rewards:
            rewards = rewards.clip(-1, 1)
        if penalties:
            rewards = rewards - np.concatenate(penalties)[1:]
        self._replay.finish_episode(actions, rewards, terminal)

    def compute_digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(b"".join(h.digest() for h in self._hashes.values()))

    def _convert_actions(self, actions: np.ndarray) -> np.ndarray:
        """Returns int32 output indices, after checking that each is in its branch's range."""
        sizes = np.array(self._spec.branch_sizes or self._spec.num_actions)
        ends = sizes.cumsum()
        is_valid = (actions >= ends - sizes) & (actions < ends) & (actions == actions.round())
        if not is_valid.all():
            raise ValueError(
                f"action {actions[~is_valid][0]} is out of range for the run's "
                f"{self._spec.num_actions} actions"
            )
        return actions.astype(np.int32)


@contextlib.contextmanager
def _open_reader(
    path: Path, spec: EnvSpec, config: ResolvedConfig, step_limit: int
) -> Iterator[DatasetReader]:
    if path.is_dir():
        data_path = path if (path / METADATA_FILE_NAME).exists() else path / "data"
        if not (data_path / METADATA_FILE_NAME).exists():
            raise ValueError(f"a Minari dataset's directory has data/{METADATA_FILE_NAME}")
        yield MinariReader(data_path, spec, config)
    elif not path.exists():
        raise ValueError(
            "it does not exist. Pass an .npz file, or the directory of a local Minari dataset, "
            "such as ~/.minari/datasets/ID"
        )
    elif not zipfile.is_zipfile(path):
        raise ValueError("it is truncated, or is not an .npz file")
    else:
        with zipfile.ZipFile(path) as archive:
            yield NpzReader(archive, spec, config, step_limit)


@contextlib.contextmanager
def _translate_read_errors(location: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, *_LIBRARY_ERRORS) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        if type(error) is not ValueError:
            cause = f"it is corrupt or unreadable ({type(error).__name__}: {cause})"
        raise TfdqnError(f"Cannot load --dataset {location}: {cause}.") from None


def _check_finite(name: str, array: np.ndarray) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"its {name} contain NaN or infinity")
