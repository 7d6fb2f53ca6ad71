"""The description of an environment's observations and actions, stored with every checkpoint."""

import dataclasses
import functools
from typing import Any, Literal

# Entry names. Images inside a Dict or Tuple observation are named "observation_<key>".
OBSERVATION = "observation"
ACTION_MASK = "action_mask"
RECURRENT_STATE = "recurrent_state"  # The GRU's state, then a 1 for each output last selected.
IS_FIRST = "is_first"

CELL_EMBEDDING_UNITS = 16  # The channels that a categorical grid's cells are embedded in.


@dataclasses.dataclass(frozen=True)
class ArraySpec:
    """One named array of a frame.

    Attributes:
        shape: (channels, height, width) for an image or a grid, otherwise (features,) or ().
        dtype: The NumPy dtype name.
        kind: Selects the normalizer and the encoder. An auxiliary entry has neither, and is not
            stacked.
        bounds: A grid's minimum and maximum value.
        category_count: How many of a grid's values, from the minimum, are one-hot encoded.
    """

    shape: tuple[int, ...]
    dtype: str
    kind: Literal["image", "grid", "vector", "auxiliary"]
    bounds: tuple[float, ...] = ()
    category_count: int = 0

    @property
    def is_spatial(self) -> bool:
        return self.kind in ("image", "grid")

    def state_shape(self, history_length: int) -> tuple[int, ...]:
        """Returns the shape of `history_length` frames, concatenated along their first axis."""
        if self.kind == "auxiliary":
            return self.shape
        return (history_length * self.shape[0], *self.shape[1:])


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """An environment's observations and actions, as the agent sees them.

    Attributes:
        entries: The arrays of one frame, by name.
        observation: The JSON encoding from an observation to a frame; see envs/observations.py.
        action_names: The name of each network output.
        env_actions: The environment's action for each network output.
        action_space: The JSON description of a Gymnasium action space; see envs/actions.py.
        branch_sizes: The number of outputs per action dimension. Empty unless the head branches.
        mask_source: Where the action mask is read: "info", "observation", "method" or "" (none).
    """

    entries: dict[str, ArraySpec]
    observation: dict[str, Any]
    action_names: tuple[str, ...]
    env_actions: tuple[Any, ...]
    action_space: dict[str, Any] | None = None
    branch_sizes: tuple[int, ...] = ()
    mask_source: str = ""

    @functools.cached_property
    def inputs(self) -> dict[str, ArraySpec]:
        """The entries that have an encoder."""
        return {name: entry for name, entry in self.entries.items() if entry.kind != "auxiliary"}

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of the first entry, which is the only one of a single-array observation."""
        return next(iter(self.inputs.values())).shape

    @property
    def dtype(self) -> str:
        """The dtype of the first entry."""
        return next(iter(self.inputs.values())).dtype

    @property
    def num_actions(self) -> int:
        """The number of network outputs: the actions, summed over branches."""
        return len(self.env_actions)

    @property
    def is_image(self) -> bool:
        """Whether any entry is an image or a grid, so that the network has convolutions."""
        return any(entry.is_spatial for entry in self.entries.values())

    @property
    def images(self) -> list[ArraySpec]:
        """The entries that are pictures, as opposed to grids."""
        return [entry for entry in self.entries.values() if entry.kind == "image"]

    @property
    def is_atari(self) -> bool:
        return self.observation["kind"] == "atari"

    def state_shape(self, history_length: int) -> tuple[int, ...]:
        """Returns the shape of the first entry's frame stack."""
        return next(iter(self.inputs.values())).state_shape(history_length)

    def count_recurrent_values(self, units: int) -> int:
        """Returns the size of `RECURRENT_STATE` for a GRU of `units`; 0 without one."""
        return units and units + self.num_actions

    def add_recurrent_entries(self, units: int) -> EnvSpec:
        """Returns a copy with the entries that a recurrent agent stores beside each frame."""
        recurrent = {
            RECURRENT_STATE: ArraySpec(
                (self.count_recurrent_values(units),), "float32", "auxiliary"
            ),
            IS_FIRST: ArraySpec((), "bool", "auxiliary"),
        }
        return dataclasses.replace(self, entries=self.entries | recurrent)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> EnvSpec:
        entries = {name: ArraySpec(**_to_tuples(item)) for name, item in fields["entries"].items()}
        return cls(**_to_tuples(fields | {"entries": entries}))


def _to_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in fields.items()}
