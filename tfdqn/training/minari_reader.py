"""Reads the episodes of a local Minari dataset, without creating the environment that it names."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image

from tfdqn.common.errors import require_extra
from tfdqn.common.specs import ACTION_MASK, EnvSpec
from tfdqn.common.transitions import Arrays
from tfdqn.config.sections import EnvConfig
from tfdqn.envs.actions import ActionCodec
from tfdqn.envs.observations import encode_observation
from tfdqn.envs.spaces import is_compatible
from tfdqn.training.dataset_interface import RecordedEpisode, compute_block_size


class _JpegSpace(spaces.Space[Any]):
    """Replaces an image space, so that Minari returns its JPEG bytes without decoding them.

    Minari would decode a whole episode at once, in any format that Pillow recognizes, and Pillow
    runs PostScript.
    """


class MinariReader:
    """A `DatasetReader` that holds one episode in memory, as it is stored.

    Args:
        data_path: The directory that contains metadata.json.
        spec: The run's encoding and actions, which the dataset's spaces must match.
        config: The run's environment settings.
    """

    def __init__(self, data_path: Path, spec: EnvSpec, config: EnvConfig) -> None:
        require_extra("minari", "minari", "h5py")
        from minari.dataset._storages import get_minari_storage
        from minari.dataset.minari_storage import MinariStorage
        from minari.serialization import deserialize_space

        # `minari.load_dataset` would call the entry point of `env_spec` if a space were absent.
        metadata = MinariStorage.read_raw_metadata(data_path)
        for key in ("observation_space", "action_space", "data_format", "total_steps"):
            if key not in metadata:
                raise ValueError(f"its metadata.json has no {key}")
        space = deserialize_space(metadata["observation_space"])
        action_space = deserialize_space(metadata["action_space"])
        _check_observation_space(space, spec)
        _check_action_space(action_space, spec, config)
        self._space = _replace_image_spaces(space) if metadata.get("jpeg_encoding", True) else space
        self._storage = get_minari_storage(metadata["data_format"])(
            data_path, self._space, action_space, jpeg_encoding=False
        )
        self._spec, self._codec = spec, ActionCodec(spec)
        self._episode_count = int(metadata["total_episodes"])
        self.frame_count = int(metadata["total_steps"]) + self._episode_count

    def iterate_episodes(self) -> Iterator[RecordedEpisode]:
        for episode in self._storage.get_episodes(range(self._episode_count)):
            rewards, infos = np.ravel(episode["rewards"]), episode["infos"] or {}
            terminations = np.ravel(episode["terminations"])
            if not 0 < len(rewards) == len(terminations) == len(episode["actions"]):
                raise ValueError("its actions, rewards and terminations differ in length")
            if terminations[:-1].any():
                raise ValueError("it continues after a termination")
            yield RecordedEpisode(
                self._iterate_frames(episode["observations"], infos, len(rewards)),
                self._encode_actions(np.reshape(episode["actions"], (len(rewards), -1))),
                rewards,
                _find_lost_lives(infos, len(rewards)),
                bool(terminations[-1]),
            )

    def _iterate_frames(
        self, observations: Any, infos: dict[str, Any], step_count: int
    ) -> Iterator[Arrays]:
        frames = (
            self._encode_frame(observations, infos, index, is_final=index == step_count)
            for index in range(step_count + 1)
        )
        first = next(frames)
        block_size = compute_block_size(sum(array.nbytes + 512 for array in first.values()))
        for block in itertools.batched(itertools.chain([first], frames), block_size, strict=False):
            yield {name: np.array([frame[name] for frame in block]) for name in first}

    def _encode_frame(
        self, observations: Any, infos: dict[str, Any], index: int, is_final: bool
    ) -> Arrays:
        observation = _get_row(self._space, observations, index)
        frame = encode_observation(self._spec.observation, observation)
        if self._spec.mask_source == "observation":
            mask = observation[ACTION_MASK]
        elif not self._spec.mask_source:
            return frame
        elif ACTION_MASK not in infos:
            raise ValueError(f"its infos have no {ACTION_MASK}; pass --action_mask=off")
        elif isinstance(masks := infos[ACTION_MASK], dict):  # A tuple, with one mask per dimension.
            keys = sorted(masks, key=lambda key: int(key.removeprefix("_index_")))
            mask = [masks[key][index] for key in keys]
        else:
            mask = masks[index]
        try:
            return frame | {ACTION_MASK: self._codec.encode_mask(mask)}
        except ValueError as error:
            if not is_final:
                raise ValueError(f"invalid action mask: {error}") from None
            return frame | {ACTION_MASK: np.ones(self._spec.num_actions, bool)}

    def _encode_actions(self, actions: np.ndarray) -> np.ndarray:
        """Returns the output indices of the environment's actions (T, dimensions)."""
        spec = self._spec
        if spec.branch_sizes:
            offsets = np.cumsum([0, *spec.branch_sizes[:-1]])
            indices: np.ndarray = actions - np.array(spec.env_actions)[offsets] + offsets
            return indices
        rows = np.reshape(spec.env_actions, (spec.num_actions, -1)).tolist()
        index_by_action = {tuple(row): index for index, row in enumerate(rows)}
        try:
            return np.array([index_by_action[tuple(action)] for action in actions.tolist()])
        except KeyError as error:
            action = ",".join(map(str, error.args[0]))
            raise ValueError(f"action {action} is not one of the run's actions") from None


def _check_observation_space(space: spaces.Space[Any], spec: EnvSpec) -> None:
    if spec.is_atari:
        shape = space.shape or ()
        matches = space.dtype == np.uint8 and len(shape) >= 2 and shape[2:] in ((), (1,), (3,))
    else:
        matches = is_compatible(spec.observation, space)
    if not matches:
        description = f"{type(space).__name__}{space.shape or ''}"
        raise ValueError(
            f"its observation space {description} does not match the run's observations, which "
            f"are encoded as {spec.dtype} shaped {spec.frame_shape}"
        )


def _check_action_space(space: Any, spec: EnvSpec, config: EnvConfig) -> None:
    recorded = None
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        recorded = np.ravel(sizes).tolist(), np.ravel(space.start).tolist()
    if spec.action_space:
        matches = recorded == (list(spec.action_space["sizes"]), list(spec.action_space["starts"]))
    elif config.actions:  # An Atari spec has only the subset.
        matches = isinstance(space, spaces.Discrete) and bool(space.n > max(spec.env_actions))
    else:
        matches = recorded == ([spec.num_actions], [0])
    if not matches:
        raise ValueError(
            f"its action space {space} does not match the {spec.num_actions} actions of "
            f"{config.game}"
        )


def _replace_image_spaces(space: spaces.Space[Any]) -> spaces.Space[Any]:
    from minari.dataset.minari_storage import is_image_space

    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: _replace_image_spaces(part) for key, part in space.items()})
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_replace_image_spaces, space))
    return _JpegSpace(space.shape) if is_image_space(space) else space


def _get_row(space: spaces.Space[Any], values: Any, index: int) -> Any:
    """Returns one observation from the structure `values`, whose leaves have a time axis."""
    if isinstance(space, spaces.Dict):
        return {key: _get_row(part, values[key], index) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_get_row(part, values[i], index) for i, part in enumerate(space))
    if index >= len(values):
        raise ValueError(f"it has only {len(values)} observations, and needs one after each step")
    value = values[index]
    # A dataset whose metadata has no `jpeg_encoding` may hold raw images.
    if isinstance(space, _JpegSpace) and getattr(value, "shape", None) != space.shape:
        return np.array(Image.open(io.BytesIO(value), formats=["JPEG"]))
    return value


def _find_lost_lives(infos: dict[str, Any], step_count: int) -> np.ndarray:
    """Returns flags (T,) from tfdqn's `life_lost` or ALE's `lives`, which have T + 1 rows."""
    if np.shape(infos.get("life_lost", ())) == (step_count + 1,):
        return np.asarray(infos["life_lost"][1:], bool)
    if np.shape(lives := infos.get("lives", ())) == (step_count + 1,):
        return np.asarray(lives[1:] < lives[:-1])
    return np.zeros(step_count, bool)
