"""`Policy`: a trained agent for an ordinary Gymnasium loop. Importing this loads no TensorFlow."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import ACTION_MASK, OBSERVATION
from tfdqn.common.transitions import Arrays, Frames, to_arrays
from tfdqn.config.schema import ResolvedConfig
from tfdqn.envs.actions import ActionCodec
from tfdqn.envs.factory import EnvFactory
from tfdqn.envs.frame_stack import FrameStack
from tfdqn.envs.gymnasium_backend import GymnasiumEnv
from tfdqn.envs.observations import encode_observation

if TYPE_CHECKING:
    from tfdqn.networks.q_network import QNetwork


class Policy:
    """A greedy policy. Call `reset()` at each episode's start, and the policy for each action.

    Attributes:
        config: The run's settings.
        spec: Its observations and actions.
        step: The training step of the weights.
        network: The `QNetwork`; `network.model` is the Keras model.
        selector: Maps batches of states to Q-values and greedy actions.
        get_env_factory: Returns the factory of the run's environment.
    """

    def __init__(
        self,
        config: ResolvedConfig,
        network: QNetwork,
        step: int,
        get_env_factory: Callable[[], EnvFactory],
    ) -> None:
        from tfdqn.agent.action_selection import ActionSelector

        self.config, self.spec, self.step, self.network = config, network.spec, step, network
        self.selector, self.get_env_factory = ActionSelector(network), get_env_factory
        self._codec = ActionCodec(self.spec)
        self._stack = FrameStack(self.spec, config.history_length, config.history_fill)
        self._unknown_mask = np.zeros(self.spec.num_actions, bool)
        self.reset()

    def reset(self) -> None:
        """Clears the frame history and any recurrent state."""
        self._is_first_step = True
        self._memory = self.selector.make_initial_state(1)

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the argument for the environment's `step`.

        Args:
            observation: From the environment. For Atari, an RGB or gray screen, an 84x84 frame,
                or a stack of `history_length` frames.
            action_mask: In the environment's format. If None, a policy trained with masks uses the
                observation's own, or else the mask that it predicts.
        """
        states = self._observe(observation)
        if action_mask is None and self.spec.mask_source == "observation":
            action_mask = observation.get(ACTION_MASK)
        if action_mask is not None:
            states = states | {ACTION_MASK: self._encode_mask(action_mask)}
        outputs = self.selector({name: x[None] for name, x in states.items()} | self._memory)
        self._memory = {name: outputs[name] for name in self._memory}
        return self._codec.decode_action(outputs["action"][0].tolist())

    def q_values(self, states: Frames) -> np.ndarray:
        """Returns Q (B, actions) for a batch of states, such as those that --trajectories saves.

        Several entries are passed as a dict, which may include "action_mask" and
        "recurrent_state". Illegal actions get -inf.
        """
        given = to_arrays(states)
        batch_size = len(next(iter(given.values())))
        arrays = {ACTION_MASK: np.zeros((batch_size, self.spec.num_actions))} | dict(given)
        inputs = self.selector.make_initial_state(batch_size)
        inputs |= {name: np.asarray(arrays[name], np.float32) for name in inputs.keys() & arrays}
        for name, entry in self.spec.entries.items():
            expected = (batch_size, *entry.state_shape(self.config.history_length))
            if (shape := np.shape(arrays.get(name, ()))) != expected:
                raise TfdqnError(f"The states' {name} must have shape {expected}, not {shape}.")
            inputs[name] = np.asarray(arrays[name], entry.dtype)
        return self.selector(inputs)["q_values"]

    def make_env(self, **keywords: Any) -> GymnasiumEnv:
        """Returns an environment with training's wrappers and limits; `keywords` go to `make`."""
        return self.get_env_factory().make_gymnasium_env(**keywords)

    def _observe(self, observation: Any) -> Arrays:
        """Adds an observation to the frame stack, and returns the state."""
        spec = self.spec
        if spec.is_atari and np.shape(observation) == self._stack.states[OBSERVATION].shape:
            stack = np.asarray(observation)
            if stack.dtype != np.uint8:
                raise TfdqnError(f"A stack of frames must be uint8, not {stack.dtype}.")
            return {OBSERVATION: stack}
        try:
            frame = encode_observation(spec.observation, observation)
        except ValueError as error:
            raise TfdqnError(f"Invalid observation for {self.config.game}: {error}.") from None
        frame[ACTION_MASK] = self._unknown_mask
        (self._stack.reset if self._is_first_step else self._stack.push)(frame)
        self._is_first_step = False
        return self._stack.states

    def _encode_mask(self, action_mask: Any) -> np.ndarray:
        try:
            return self._codec.encode_mask(action_mask)
        except ValueError as error:
            raise TfdqnError(f"Invalid action_mask: {error}.") from None
