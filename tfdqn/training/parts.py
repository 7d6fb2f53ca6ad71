"""`Parts`: the components of an agent that a caller may replace."""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from tfdqn.common.errors import TfdqnError

if TYPE_CHECKING:
    import keras

    from tfdqn.agent.exploration import Exploration
    from tfdqn.agent.loss_interface import Loss
    from tfdqn.common.specs import EnvSpec
    from tfdqn.config.schema import ResolvedConfig
    from tfdqn.envs.factory import CustomEnvFactory
    from tfdqn.networks.q_network import TorsoFactory
    from tfdqn.replay.buffer import Replay

_FACTORY_EXAMPLES = {
    "env": "MyEnv, or lambda: gymnasium.make(...)",
    "network": "lambda input_shape: keras.Sequential(...)",
    "optimizer": "lambda config: keras.optimizers.Adam(config.lr)",
    "exploration": "lambda config: MyExploration()",
    "replay": "lambda config, spec: MyReplay()",
    "loss": "lambda config: my_loss",
}
_ARGUMENT_COUNTS = {"env": 0, "replay": 2}  # The other factories take one argument.


@dataclasses.dataclass(frozen=True)
class Parts:
    """Factories that replace built-in components. A run stores their names, never their code."""

    env: CustomEnvFactory | None = None
    network: TorsoFactory | None = None
    optimizer: Callable[[ResolvedConfig], keras.optimizers.Optimizer] | None = None
    exploration: Callable[[ResolvedConfig], Exploration] | None = None
    replay: Callable[[ResolvedConfig, EnvSpec], Replay] | None = None
    loss: Callable[[ResolvedConfig], Loss] | None = None

    def __post_init__(self) -> None:
        for name in self.names:
            factory = getattr(self, name)
            is_keras_model = hasattr(factory, "weights") and not isinstance(factory, type)
            if not callable(factory) or is_keras_model:
                raise TfdqnError(
                    f"Parts({name}=...) takes a factory, not a {type(factory).__name__} instance. "
                    f"Pass {name}={_FACTORY_EXAMPLES[name]}."
                )
            try:
                signature = inspect.signature(factory, follow_wrapped=False)
                signature.bind(*range(_ARGUMENT_COUNTS.get(name, 1)))
            except TypeError as error:
                raise TfdqnError(
                    f"Parts({name}=...) takes a factory, and cannot call this one ({error}). "
                    f"Pass {name}={_FACTORY_EXAMPLES[name]}."
                ) from None
            except ValueError:  # A class of an extension module has no signature.
                pass

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the custom parts. They are stored data."""
        return tuple(name for name in _FACTORY_EXAMPLES if getattr(self, name) is not None)

    def check_matches(
        self, stored: Collection[str], relevant: Collection[str] | None = None
    ) -> None:
        """Raises unless these are the `stored` parts, among the `relevant` ones (default: all)."""
        relevant = relevant or _FACTORY_EXAMPLES
        if missing := [name for name in stored if name in relevant and name not in self.names]:
            raise TfdqnError(
                f"This run needs custom parts that are missing here: {', '.join(missing)}. "
                f"In Python, pass tfdqn.Parts({', '.join(f'{name}=...' for name in missing)})."
            )
        if extra := [name for name in self.names if name in relevant and name not in stored]:
            raise TfdqnError(
                f"This run was created without a custom {' or '.join(extra)}. Omit it, start "
                "another run with --tag=NAME, or replace the run with --overwrite."
            )
