"""Any Gymnasium environment with discrete actions, as an `EnvBackend`."""

from typing import Any

import gymnasium
import numpy as np

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import ACTION_MASK, ArraySpec, EnvSpec
from tfdqn.common.transitions import Arrays
from tfdqn.config.sections import EnvConfig
from tfdqn.envs.actions import ActionCodec, describe_actions
from tfdqn.envs.api_checks import ApiChecker
from tfdqn.envs.backend import Action, StepResult
from tfdqn.envs.observations import encode_observation, get_entry_specs
from tfdqn.envs.spaces import infer_encoding, is_compatible

type GymnasiumEnv = gymnasium.Env[Any, Any]


class GymnasiumBackend:
    """Encodes a Gymnasium environment's observations and masks, and decodes its actions.

    Args:
        env: The environment.
        config: The environment settings.
        spec: A run's stored spec, whose encoding is kept. If None, it is inferred, which resets
            the environment once.

    Attributes:
        raw_observation: The newest observation, as the environment returned it.
        raw_mask: Its action mask in the environment's format, or None if it has no valid one.
    """

    def __init__(self, env: GymnasiumEnv, config: EnvConfig, spec: EnvSpec | None = None) -> None:
        self._env, self._env_id = env, config.game
        self._checker = ApiChecker(config.game)
        self._checker.check_interface(env)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.raw_observation: Any = None
        self.raw_mask: Any = None
        actions = describe_actions(env, config)
        if spec:
            self._check_spec(spec, actions)
        first_result = None if spec else self._call("reset", seed=0)
        self.spec = spec or self._infer_spec(config, actions, *first_result or ())
        self._codec = ActionCodec(self.spec)
        self._rejects_masks = config.action_mask == "auto" and not self.spec.mask_source
        if first_result:  # Reports an invalid observation or mask before TensorFlow is imported.
            self._encode_frame("reset", first_result[0], first_result[1], done=False)
        self.time_limit = find_time_limit(env)
        self.fps = float(getattr(env, "metadata", {}).get("render_fps") or 30)
        registration = getattr(getattr(env, "unwrapped", env), "spec", None)
        self.is_replayable = not getattr(registration, "nondeterministic", False)

    def reset(self, seed: int, start_index: int | None = None) -> Arrays:
        observation, info = self._call("reset", seed=seed)
        return self._encode_frame("reset", observation, info, done=False)

    def step(self, action: Action) -> StepResult:
        checker, env_action = self._checker, self._codec.decode_action(action)
        observation, reward, terminated, truncated, info = self._call("step", env_action)
        reward = checker.convert_reward(reward)
        terminated = checker.convert_flag("terminated", terminated)
        truncated = checker.convert_flag("truncated", truncated) and not terminated
        if self._rejects_masks and info and info.get(ACTION_MASK) is not None:
            raise TfdqnError(
                f"step() of {self._env_id} returns info['action_mask'], but reset() does not. "
                "Return it from both, or pass --action_mask=off."
            )
        frame = self._encode_frame("step", observation, info, terminated or truncated)
        return StepResult(
            frame, reward, reward, terminated, terminated, truncated, False, info or {}
        )

    def render(self) -> np.ndarray:
        if getattr(self._env, "render_mode", None) != "rgb_array":
            raise TfdqnError(f"{self._env_id} draws no frames: it needs render_mode='rgb_array'.")
        return self._checker.convert_rgb_frame(self._call("render"))

    def close(self) -> None:
        self._env.close()

    def _call(self, method: str, *args: Any, **keywords: Any) -> Any:
        try:
            result = getattr(self._env, method)(*args, **keywords)
        except Exception as error:
            self._checker.explain_exception(method, error)
            raise
        if method != "render":
            self._checker.check_result(method, result)
        return result

    def _encode_frame(self, method: str, observation: Any, info: Any, done: bool) -> Arrays:
        self.raw_observation, self.raw_mask = observation, None
        try:
            frame = encode_observation(self.spec.observation, observation)
        except ValueError as error:
            raise TfdqnError(
                f"{method}() of {self._env_id} returned an observation outside its "
                f"observation_space: {error}."
            ) from None
        if self.spec.mask_source:
            mask = self._read_mask(self.spec.mask_source, observation, info)
            try:
                frame[ACTION_MASK], self.raw_mask = self._codec.encode_mask(mask), mask
            except ValueError as error:
                if not done:
                    raise TfdqnError(
                        f"Invalid action mask after {method}() of {self._env_id}: {error}. Fix "
                        "the environment, or pass --action_mask=off."
                    ) from None
                frame[ACTION_MASK] = np.ones(self.spec.num_actions, bool)
        return frame

    def _read_mask(self, source: str, observation: Any, info: Any) -> Any:
        """Returns the environment's mask from `source`, or None if it has none."""
        if source == "method":
            layer: Any = self._env
            while isinstance(layer, gymnasium.Wrapper) and not hasattr(layer, "action_masks"):
                layer = layer.env
            mask = getattr(layer, "action_masks", None)
            return mask() if callable(mask) else mask
        container = info if source == "info" else observation
        return container.get(ACTION_MASK) if isinstance(container, dict) else None

    def _infer_spec(
        self, config: EnvConfig, actions: dict[str, Any], observation: Any, info: Any
    ) -> EnvSpec:
        encoding = infer_encoding(
            self._env.observation_space,
            observation,
            config.observation_type,
            config.observation_keys,
        )
        entries, mask_source = get_entry_specs(encoding), ""
        for source in () if config.action_mask == "off" else ("info", "observation", "method"):
            if self._read_mask(source, observation, info) is not None:
                entries[ACTION_MASK] = ArraySpec(
                    (len(actions["env_actions"]),), "bool", "auxiliary"
                )
                mask_source = source
                break
        if config.action_mask == "on" and not mask_source:
            raise TfdqnError(
                f"--action_mask=on, but {self._env_id} has no info['action_mask'], "
                "observation['action_mask'] or action_masks()."
            )
        return EnvSpec(entries, encoding, mask_source=mask_source, **actions)

    def _check_spec(self, spec: EnvSpec, actions: dict[str, Any]) -> None:
        has_same_actions = spec.env_actions == actions["env_actions"]
        if has_same_actions and is_compatible(spec.observation, self._env.observation_space):
            return
        actual = self._env.observation_space if has_same_actions else self._env.action_space
        raise TfdqnError(
            f"The space {' '.join(str(actual).split())} of {self._env_id} does not match the "
            f"checkpoint's observations shaped {spec.frame_shape} and {spec.num_actions} actions. "
            "Check --env_kwargs, start another run with --tag=NAME, or replace it with --overwrite."
        )


def find_time_limit(env: Any) -> int | None:
    """Returns the smallest limit of the `TimeLimit` wrappers around `env`, if any."""
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            # The public `spec` is None for an environment that gymnasium.make did not create.
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)
