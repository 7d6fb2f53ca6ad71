"""A fast, exactly resumable Deep Q-Network trainer.

    result = tfdqn.train(tfdqn.Config(game="pong"))
    print(tfdqn.evaluate(result).mean)
    policy = tfdqn.load(result)

Names are imported on first use, so importing the package is fast and has no side effects.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfdqn.agent import losses
    from tfdqn.agent.dqn_loss import DQNLoss
    from tfdqn.agent.loss_interface import LossBatch, LossOutput, Predictions
    from tfdqn.agent.policy import Policy
    from tfdqn.api.commands import evaluate, export, play, plot, report
    from tfdqn.api.train import train
    from tfdqn.common.errors import TfdqnError
    from tfdqn.common.transitions import Batch
    from tfdqn.config.schema import Config
    from tfdqn.inference.loading import load
    from tfdqn.training.callbacks import Callback, StopTraining
    from tfdqn.training.parts import Parts
    from tfdqn.training.result import Result

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Callback",
    "Config",
    "DQNLoss",
    "LossBatch",
    "LossOutput",
    "Parts",
    "Policy",
    "Predictions",
    "Result",
    "StopTraining",
    "TfdqnError",
    "evaluate",
    "export",
    "load",
    "losses",
    "play",
    "plot",
    "report",
    "train",
]

# No name may equal that of a subpackage, because importing the subpackage would rebind it.
_LAZY_IMPORTS = {
    "Batch": "common.transitions",
    "Callback": "training.callbacks",
    "Config": "config.schema",
    "Parts": "training.parts",
    "Policy": "agent.policy",
    "Result": "training.result",
    "StopTraining": "training.callbacks",
    "TfdqnError": "common.errors",
    "evaluate": "api.commands",
    "export": "api.commands",
    "load": "inference.loading",
    "play": "api.commands",
    "plot": "api.commands",
    "report": "api.commands",
    "train": "api.train",
}
_LAZY_TENSORFLOW_IMPORTS = {
    "DQNLoss": "agent.dqn_loss",
    "LossBatch": "agent.loss_interface",
    "LossOutput": "agent.loss_interface",
    "Predictions": "agent.loss_interface",
    "losses": "agent.dqn_loss",
}


def __getattr__(name: str) -> Any:
    module_name = _LAZY_IMPORTS.get(name) or _LAZY_TENSORFLOW_IMPORTS.get(name)
    if module_name is None:
        raise AttributeError(f"module 'tfdqn' has no attribute {name!r}")
    from tfdqn.runtime.host_state import preserve_environ

    with preserve_environ():
        if name in _LAZY_TENSORFLOW_IMPORTS:  # Its options are read only at the first import.
            from tfdqn.runtime import initialization, system

            initialization.initialize_tensorflow(system.resolve_thread_count(0))
        module = importlib.import_module(f"tfdqn.{module_name}")
    globals()[name] = getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
