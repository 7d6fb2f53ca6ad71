"""Atari games on ALE's emulator, with the preprocessing of Mnih et al. 2015."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import ale_py
import ale_py.roms
import gymnasium
import numpy as np
from ale_py.registration import rom_id_to_name

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import OBSERVATION, ArraySpec, EnvSpec
from tfdqn.common.transitions import Arrays
from tfdqn.config.sections import EnvConfig
from tfdqn.config.settings import format_value
from tfdqn.envs.actions import select_action_subset
from tfdqn.envs.backend import Action, StepResult
from tfdqn.envs.observations import FRAME_SIZE, resize_frame

MAX_FRAMES = 108_000  # The standard limit: 30 minutes of play.
_NOOP = ale_py.Action.NOOP
_GYMNASIUM_ONLY_SETTINGS = ("env_kwargs", "wrappers", "observation_keys")


class AtariBackend:
    """A game with frame skip, max-pooling, 84x84 gray frames, random starts and sticky actions."""

    is_replayable = True

    def __init__(self, config: EnvConfig) -> None:
        _reject_gymnasium_settings(config)
        self._config = config
        self._ale = ale = _load_rom(config)
        self._power_on_state = ale.cloneState(include_rng=True)
        self._screens = np.zeros((2, *ale.getScreenDims()), np.uint8)
        self._rng = random.Random(0)
        self._previous_action = _NOOP
        self._lives = 0

        legal = ale.getLegalActionSet() if config.full_action_space else ale.getMinimalActionSet()
        available = [action.value for action in legal]
        self.available_action_count = len(available)
        selected = select_action_subset(config.actions, available)
        self._actions = [ale_py.Action(value) for value in selected]
        self.spec = EnvSpec(
            entries={OBSERVATION: ArraySpec((1, FRAME_SIZE, FRAME_SIZE), "uint8", "image")},
            observation={"kind": "atari"},
            action_names=tuple(action.name for action in self._actions),
            env_actions=tuple(available.index(value) for value in selected),
        )
        self.time_limit: int | None = MAX_FRAMES // config.frame_skip
        self.fps = 60 / config.frame_skip

    def reset(self, seed: int, start_index: int | None = None) -> Arrays:
        self._rng.seed(seed)
        self._restart_console()
        for action in self._sample_start_actions(start_index):
            self._ale.act(action)
            if self._ale.game_over():
                self._restart_console()
        self._lives = self._ale.lives()
        self._ale.getScreenGrayscale(self._screens[0])
        return {OBSERVATION: resize_frame(self._screens[0])[None]}

    def step(self, action: Action) -> StepResult:
        assert isinstance(action, int)
        ale, screens, sticky = self._ale, self._screens, self._config.sticky_actions
        reward = 0
        for frames_left in range(self._config.frame_skip, 0, -1):
            if frames_left == 1:
                ale.getScreenGrayscale(screens[0])
            if not sticky or self._rng.random() >= sticky:
                self._previous_action = self._actions[action]
            reward += ale.act(self._previous_action)  # A no-op after the game is over.
        ale.getScreenGrayscale(screens[1])
        if self._config.frame_skip > 1:
            # Many games draw a sprite only on every second frame.
            np.maximum(screens[0], screens[1], out=screens[1])
        previous_lives, self._lives = self._lives, ale.lives()
        frame, terminated = {OBSERVATION: resize_frame(screens[1])[None]}, ale.game_over()
        return StepResult(
            frame, reward, reward, terminated, terminated, life_lost=self._lives < previous_lives
        )

    def render(self) -> np.ndarray:
        screen: np.ndarray = self._ale.getScreenRGB()
        return screen

    def close(self) -> None:
        pass

    def _restart_console(self) -> None:
        # reset_game alone leaves data of the previous episode in the console's RAM.
        self._ale.restoreState(self._power_on_state)
        self._ale.reset_game()
        self._previous_action = _NOOP

    def _sample_start_actions(self, start_index: int | None) -> list[ale_py.Action]:
        """Returns one action per frame before the agent's first step."""
        count = self._config.random_starts
        if self._config.random_start_actions:
            actions = self._rng.choices(self._actions, k=count)
            return [action for action in actions for _ in range(self._config.frame_skip)]
        if count and start_index is not None:
            return [_NOOP] * (1 + start_index % count)
        return [_NOOP] * self._rng.randint(min(1, count), count)


def make_atari_gymnasium_env(config: EnvConfig, **keywords: Any) -> gymnasium.Env[Any, Any]:
    """Returns the same game built from Gymnasium's wrappers, with 84x84 frames as observations."""
    options: dict[str, Any] = {
        "frameskip": 1,
        "repeat_action_probability": config.sticky_actions,
        "full_action_space": config.full_action_space,
        "mode": None if config.mode == -1 else config.mode,
        "difficulty": None if config.difficulty == -1 else config.difficulty,
    }
    if config.max_episode_steps:
        options["max_num_frames_per_episode"] = 0
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gymnasium.make(f"ALE/{rom_id_to_name(config.game)}-v5", **options | keywords)
    env = gymnasium.wrappers.AtariPreprocessing(env, config.random_starts, config.frame_skip)
    step_limit = config.max_episode_steps or MAX_FRAMES // config.frame_skip
    return gymnasium.wrappers.TimeLimit(env, step_limit)


def _reject_gymnasium_settings(config: EnvConfig) -> None:
    for name in _GYMNASIUM_ONLY_SETTINGS:
        if getattr(config, name):
            raise TfdqnError(f"--{name} is not for Atari. See --mode, --difficulty and --help.")
    if config.observation_type == "vector" or config.action_mask == "on":
        raise TfdqnError("Atari games have image observations and no action mask.")


def _load_rom(config: EnvConfig) -> ale_py.ALEInterface:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    ale = ale_py.ALEInterface()
    # AtariBackend draws all randomness from the episode's seed, so the emulator is deterministic.
    ale.setInt("random_seed", 0)
    ale.setFloat("repeat_action_probability", 0.0)
    ale.loadROM(str(ale_py.roms.get_rom_path(config.game)))
    _set_console_switch(config, "mode", ale.getAvailableModes(), ale.setMode)
    _set_console_switch(config, "difficulty", ale.getAvailableDifficulties(), ale.setDifficulty)
    return ale


def _set_console_switch(
    config: EnvConfig, name: str, available: Sequence[int], set_value: Callable[[int], None]
) -> None:
    value = getattr(config, name)
    if value == -1:
        return
    if value not in available:
        raise TfdqnError(
            f"{config.game} has no --{name}={value}. It has {format_value(available)}."
        )
    set_value(value)
