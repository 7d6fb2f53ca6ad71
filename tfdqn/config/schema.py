"""`Config`, the settings that a caller requests, and `ResolvedConfig`, those that a run uses."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

from tfdqn.common.errors import TfdqnError
from tfdqn.config import flag_files, sections
from tfdqn.config.settings import Scope, collect_settings
from tfdqn.config.suggestions import suggest_setting


class Config:
    """An immutable request: keywords named like the flags, over those of `preset`.

    Settings are attributes. One that was not set reads as its default, or as None if that default
    depends on the environment.

    Raises:
        TfdqnError: A keyword is unknown, or its value is not allowed.
    """

    given: dict[str, Any]  # The keywords.
    explicit: dict[str, Any]  # The keywords, over the preset's settings.

    def __init__(self, *positional: Any, **given: Any) -> None:
        if positional:
            raise TfdqnError('Config takes only keywords, as in Config(game="CartPole-v1").')
        for name in given.keys() - SETTINGS.keys():
            raise TfdqnError(f"Unknown setting {name!r}.{suggest_setting(name, SETTINGS)}")
        given = {name: SETTINGS[name].check(value) for name, value in given.items()}
        preset = {}
        if given.get("preset"):
            given["preset"] = given["preset"].lower()
            preset = flag_files.read_preset(given["preset"], SETTINGS)
        explicit = flag_files.merge(preset, given)
        vars(self).update(self._get_defaults() | explicit, given=given, explicit=explicit)

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with `changes` added to the keywords."""
        return type(self)(**flag_files.merge(self.given, changes))

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"Config is immutable. Use config.replace({name}=...).")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and all(
            getattr(self, name) == getattr(other, name) for name in SETTINGS
        )

    def __repr__(self) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self.given.items())
        return f"{type(self).__name__}({keywords})"

    def _get_defaults(self) -> dict[str, Any]:
        return _get_base_defaults() | dict.fromkeys(_ENV_DEPENDENT_SETTINGS)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


@dataclasses.dataclass(frozen=True)
class _AllSections(
    sections.PlayConfig,
    sections.EvaluationConfig,
    sections.ExplorationConfig,
    sections.OptimizerConfig,
    sections.NetworkConfig,
    sections.LossConfig,
    sections.LearnerConfig,
    sections.DatasetConfig,
    sections.ReplayConfig,
    sections.EnvConfig,
    sections.WorkerConfig,
    sections.RunConfig,
):
    """The union of the sections. Fields are ordered from the last base class to the first."""


class ResolvedConfig(Config, _AllSections):
    """The value of every setting of a run. Callbacks and custom parts receive it.

    `resolution.resolve_config` makes one. Built-in components receive only their section.
    """

    def get_section[T: sections.CommonConfig](self, section_type: type[T]) -> T:
        """Returns the frozen section of that type, such as `ReplayConfig`."""
        fields = dataclasses.fields(section_type)
        return section_type(**{field.name: getattr(self, field.name) for field in fields})

    def get_stored_settings(self) -> dict[str, Any]:
        """Returns the settings that a run stores."""
        return {name: getattr(self, name) for name in STORED_SETTINGS}

    def _get_defaults(self) -> dict[str, Any]:
        return _get_base_defaults()


def _get_base_defaults() -> dict[str, Any]:
    # `check` copies mutable defaults.
    return {name: setting.check(setting.default) for name, setting in SETTINGS.items()}


SETTINGS = collect_settings(_AllSections)
STORED_SETTINGS = [name for name, setting in SETTINGS.items() if setting.scope is not Scope.ONCE]
_ENV_DEPENDENT_SETTINGS = {
    name
    for name, setting in SETTINGS.items()
    if any(value != setting.default for value in setting.conditional_defaults.values())
}
