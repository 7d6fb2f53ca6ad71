"""Records a rollout as a Minari dataset, with the environment's own observations and actions."""

import contextlib
import copy
import re
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from tfdqn.common.errors import require_extra
from tfdqn.common.outputs import OutputTransaction, get_marker, has_marker, translate_write_errors
from tfdqn.common.specs import ACTION_MASK, OBSERVATION
from tfdqn.envs.actions import ActionCodec
from tfdqn.envs.atari_backend import AtariBackend
from tfdqn.envs.backend import Action, StepResult
from tfdqn.envs.env import Env
from tfdqn.envs.gymnasium_backend import GymnasiumBackend
from tfdqn.envs.observations import FRAME_SIZE

METADATA_FILE_NAME = "metadata.json"
_DATA_FILE_NAME = "main_data.hdf5"


class _Row(NamedTuple):
    """An observation, and the step that led to it unless it is an episode's first."""

    observation: Any
    info: dict[str, Any]
    action: Any = None
    reward: float = 0.0
    terminated: bool = False


def is_minari_name(path: Path) -> bool:
    """Returns whether `path` ends in a Minari dataset id, such as `expert-v0`."""
    return bool(re.fullmatch(r"[-\w]+-v\d+", path.name))


class MinariWriter:
    """A StepObserver and context manager that holds one episode in memory.

    It commits as `StreamingOutput` does. An episode that is interrupted is stored as truncated.
    """

    def __init__(self, path: Path, overwrite: bool, env: Env) -> None:
        require_extra("minari", "minari", "h5py")
        import minari
        from minari.dataset.minari_storage import MinariStorage

        self._path = path = path.expanduser()
        self._codec, self._rows = ActionCodec(env.spec), list[_Row]()
        self._action: Action = 0
        observation_space, action_space = _get_spaces(env)
        metadata_path = path / "data" / METADATA_FILE_NAME
        with contextlib.ExitStack() as exit_stack:
            transaction = exit_stack.enter_context(OutputTransaction(overwrite))
            data_file = transaction.add(
                metadata_path.with_name(_DATA_FILE_NAME),
                lambda _: metadata_path.exists() and has_marker(metadata_path),
            )
            self._files = [data_file, transaction.add(metadata_path)]
            with translate_write_errors(path, NotImplementedError):
                self._storage = MinariStorage.new(
                    data_file.temporary_path.with_name("data"),
                    observation_space,
                    action_space,
                    jpeg_encoding=False,
                )
                self._storage.update_metadata(
                    {
                        "dataset_id": path.name,
                        "minari_version": minari.__version__,
                        "algorithm_name": "tfdqn",
                        "generator": get_marker(metadata_path.suffix),
                    }
                )
            self._exit_stack = exit_stack.pop_all()
        self._is_writing = False

    def before_step(self, env: Env, q: np.ndarray, action: Action) -> None:
        """Records the first observation of an episode."""
        if not self._rows:
            self._rows.append(_Row(*_read_observation(env, life_lost=False)))
        self._action = action

    def after_step(self, env: Env, result: StepResult) -> None:
        """Records the step, and writes the episode if it has ended."""
        observation, info = _read_observation(env, result.life_lost)
        action = self._codec.decode_action(self._action)
        self._rows.append(_Row(observation, info, action, result.reward, result.terminated))
        if result.done:
            self._write_episode()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        # An interrupted write leaves a partial episode in the data file.
        keeps_partial = not self._is_writing and not any(file.path.exists() for file in self._files)
        if error_type is None or (error_type is KeyboardInterrupt and keeps_partial):
            with self._exit_stack:
                self._finalize()
        else:
            self._exit_stack.__exit__(error_type, *details)

    def _finalize(self) -> None:
        if len(self._rows) > 1:
            self._write_episode()
        with translate_write_errors(self._path):
            for file in self._files if self._storage.total_episodes else ():
                (self._storage.data_path / file.path.name).replace(file.temporary_path)

    def _write_episode(self) -> None:
        from minari.data_collector import EpisodeBuffer

        self._is_writing = True
        rows, steps, self._rows = self._rows, self._rows[1:], []
        episode: dict[str, Any] = {
            "observations": _stack(self._storage.observation_space, [r.observation for r in rows]),
            "actions": np.array([step.action for step in steps]),
            "rewards": np.array([step.reward for step in steps], np.float64),
            "terminations": np.array([step.terminated for step in steps]),
            "truncations": np.array([step is steps[-1] and not step.terminated for step in steps]),
            "infos": {key: np.array([row.info[key] for row in rows]) for key in rows[0].info},
        }
        with translate_write_errors(self._path, RuntimeError):  # h5py raises it for a full disk.
            self._storage.update_episodes([EpisodeBuffer(**episode)])
        self._is_writing = False


def _get_spaces(env: Env) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """Returns the observation and action spaces. Atari's are those of `AtariPreprocessing`."""
    backend = env.unwrapped
    if isinstance(backend, AtariBackend):
        screen_space = spaces.Box(0, 255, (FRAME_SIZE, FRAME_SIZE), np.uint8)
        return screen_space, spaces.Discrete(backend.available_action_count)
    assert isinstance(backend, GymnasiumBackend)
    return backend.observation_space, backend.action_space


def _read_observation(env: Env, life_lost: bool) -> tuple[Any, dict[str, Any]]:
    """Returns a copy of the newest observation, and the `info` values that training needs."""
    backend = env.unwrapped
    if not isinstance(backend, GymnasiumBackend):
        return env.states[OBSERVATION][-1].copy(), {"life_lost": life_lost}
    info = {}
    if env.spec.mask_source in ("info", "method"):
        assert env.spec.action_space
        info[ACTION_MASK] = np.ones(sum(env.spec.action_space["sizes"]), np.int8)
        if backend.raw_mask is not None:  # An episode's final step need not have a mask.
            info[ACTION_MASK][:] = np.concatenate(list(backend.raw_mask), axis=None)
    return copy.deepcopy(backend.raw_observation), info


def _stack(space: spaces.Space[Any], observations: list[Any]) -> Any:
    """Returns the structure of `space`, with a leading time axis on each leaf."""
    if isinstance(space, spaces.Dict):
        return {key: _stack(space[key], [x[key] for x in observations]) for key in space.spaces}
    if isinstance(space, spaces.Tuple):
        return tuple(_stack(part, [x[i] for x in observations]) for i, part in enumerate(space))
    return observations if isinstance(space, spaces.Text) else np.array(observations)
