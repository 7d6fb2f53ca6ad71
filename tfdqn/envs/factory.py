"""Creates the environments of a run, from --game or from a caller's factory."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium

from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import EnvSpec
from tfdqn.config.schema import Config
from tfdqn.config.sections import EnvConfig
from tfdqn.envs import registry
from tfdqn.envs.atari_backend import AtariBackend, make_atari_gymnasium_env
from tfdqn.envs.env import Env
from tfdqn.envs.fingerprint import Fingerprint
from tfdqn.envs.gymnasium_backend import GymnasiumBackend, GymnasiumEnv, find_time_limit
from tfdqn.envs.wrappers import get_step_limit

type CustomEnvFactory = Callable[[], GymnasiumEnv]


def canonicalize_request(request: Config, has_custom_env: bool = False) -> Config:
    """Returns the request with the canonical `game`, after importing the modules that it names."""
    registry.import_wrapper_modules(request.wrappers)
    if has_custom_env:  # `game` only names the run.
        return request if "game" in request.explicit else request.replace(game="custom")
    name, sticky_actions = registry.resolve_env_name(request.game)
    # An id may add sticky actions to a preset, but never removes the preset's.
    keeps_preset = not sticky_actions and request.explicit.get("sticky_actions")
    if sticky_actions is not None and "sticky_actions" not in request.given and not keeps_preset:
        request = request.replace(sticky_actions=sticky_actions)
    return request.replace(game=name)


def is_atari_game(game: str, custom_factory: CustomEnvFactory | None) -> bool:
    """Returns whether a canonical `game` runs on the Atari backend."""
    return custom_factory is None and game in registry.list_rom_names()


class EnvFactory:
    """Opens independent instances of one environment.

    Args:
        config: The environment settings.
        custom_factory: Replaces the registry lookup of `config.game`.
        spec: A run's spec. If None, each instance infers it.

    Attributes:
        fingerprint: That of the first Gymnasium instance opened.
        open_instances: The Gymnasium instances that are open, oldest first.
    """

    def __init__(
        self, config: EnvConfig, custom_factory: CustomEnvFactory | None, spec: EnvSpec | None
    ) -> None:
        self.fingerprint = Fingerprint(None)
        self.config, self.spec, self.custom_factory = config, spec, custom_factory
        self._is_atari = is_atari_game(config.game, custom_factory)
        self.open_instances: list[Any] = []
        self._has_opened = False

    @contextlib.contextmanager
    def open_env(self, render: bool = False) -> Iterator[Env]:
        """Yields a new instance, and closes it. `render` requests RGB frames."""
        if self._is_atari:
            yield Env(AtariBackend(self.config), self.config)
            return
        with self._open_instance(render) as env:
            if not self._has_opened:
                self.fingerprint, self._has_opened = Fingerprint(env), True
            yield Env(GymnasiumBackend(env, self.config, self.spec), self.config)

    def compute_fingerprint(self) -> Fingerprint:
        """Returns the fingerprint of a new Gymnasium instance."""
        with self._open_instance(render=False) as env:
            return Fingerprint(env)

    def make_gymnasium_env(self, **keywords: Any) -> GymnasiumEnv:
        """Returns a plain Gymnasium environment with the wrappers and time limit of training."""
        if self._is_atari:
            return make_atari_gymnasium_env(self.config, **keywords)
        env = self._make_wrapped_env(**keywords)
        declared_limit = find_time_limit(env)
        step_limit = get_step_limit(self.config, declared_limit)
        step_limit = keywords.get("max_episode_steps") or step_limit
        if step_limit in (declared_limit, -1):  # For gymnasium.make, -1 is no limit.
            return env
        return gymnasium.wrappers.TimeLimit(env, step_limit)

    def _make_wrapped_env(self, **keywords: Any) -> Any:
        if self.custom_factory:
            env = _call_custom_factory(self.custom_factory, keywords)
        else:
            env = registry.make_registered_env(self.config, **keywords)
        return registry.apply_wrappers(env, self.config.wrappers)

    @contextlib.contextmanager
    def _open_instance(self, render: bool) -> Iterator[Any]:
        env = self._create_instance(render)
        self.open_instances.append(env)
        try:
            yield env
        finally:
            # `list.remove` would call the `__eq__` of an environment that is a dataclass.
            self.open_instances = [other for other in self.open_instances if other is not env]
            if hasattr(env, "close"):
                env.close()

    def _create_instance(self, render: bool) -> Any:
        try:
            env = self._make_wrapped_env(**{"render_mode": "rgb_array"} if render else {})
        except Exception as error:
            if not self.open_instances:
                raise
            cause = " ".join(str(error).split())
            raise TfdqnError(
                f"Instance {len(self.open_instances) + 1} of {self.config.game} failed to open "
                f"({type(error).__name__}: {cause}). If only one can be open at a time, train with "
                "--num_envs=1 and --eval_steps=0, and play with --episodes=1."
            ) from error
        # A factory that shares its simulator does so from the second instance on.
        for other in self.open_instances[:1] + self.open_instances[-1:]:
            if _find_simulator_ids(env) & _find_simulator_ids(other):
                raise TfdqnError(
                    f"The factory of {self.config.game} returned the same environment twice, "
                    "perhaps under new wrappers. It must create a new environment at each call, "
                    "as in Parts(env=MyEnv) or Parts(env=lambda: MyEnv(size=4))."
                )
        return env


def _call_custom_factory(factory: Callable[..., Any], keywords: dict[str, Any]) -> Any:
    """Calls `factory`, and applies `render_mode` and `max_episode_steps` as gymnasium.make does."""
    if not keywords:
        return factory()
    keywords, signature = dict(keywords), inspect.signature(factory)
    step_limit = keywords.pop("max_episode_steps", None)
    takes_render_mode = "render_mode" in signature.parameters
    render_mode = None if takes_render_mode else keywords.pop("render_mode", None)
    try:
        signature.bind(**keywords)
    except TypeError as error:
        raise TfdqnError(f"The factory in Parts(env=...) {error}.") from None
    env = factory(**keywords)
    if render_mode and isinstance(env, gymnasium.Env) and env.render_mode is None:
        with contextlib.suppress(AttributeError):  # The attribute may be a read-only property.
            env.unwrapped.render_mode = render_mode
    return gymnasium.wrappers.TimeLimit(env, step_limit) if step_limit else env


def _find_simulator_ids(env: Any, ancestors: frozenset[int] = frozenset()) -> set[int]:
    """Returns the ids of `env` and of the simulators that it wraps or holds as attributes."""
    ids = {id(env)}
    for value in getattr(env, "__dict__", {}).values():
        is_simulator = hasattr(type(value), "step") and hasattr(type(value), "reset")
        if is_simulator and id(value) not in ancestors | ids:
            ids |= _find_simulator_ids(value, ancestors | ids)
    return ids
