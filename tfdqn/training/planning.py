"""Resolves and validates a run before TensorFlow is imported, so that errors are immediate."""

import contextlib
import dataclasses
import logging
from pathlib import Path

from tfdqn.checkpointing.checkpoints import Checkpoint, CheckpointMetadata
from tfdqn.checkpointing.run_directory import RunDirectory, find_checkpoint
from tfdqn.common.errors import TfdqnError
from tfdqn.common.specs import EnvSpec
from tfdqn.common.transitions import State
from tfdqn.config.memory import check_memory
from tfdqn.config.resolution import apply_overrides, resolve_config
from tfdqn.config.schema import SETTINGS, Config, ResolvedConfig
from tfdqn.config.sections import EnvConfig
from tfdqn.config.validation import validate_config
from tfdqn.envs.factory import EnvFactory, is_atari_game
from tfdqn.envs.registry import strip_module
from tfdqn.envs.verification import has_env_changed
from tfdqn.training.parts import Parts

_log = logging.getLogger(__name__)

# The settings that determine the weights' shape and meaning, which --init_from inherits.
_ARCHITECTURE_SETTINGS = (
    *(name for name, setting in SETTINGS.items() if setting.group == "Network"),
    *("history_length", "observation_scale"),
)


def plan_new_run(request: Config, parts: Parts) -> tuple[CheckpointMetadata, Checkpoint | None]:
    """Returns a new run's metadata, and the checkpoint that --init_from names."""
    is_atari, inherited = is_atari_game(request.game, parts.env), {}
    source = find_checkpoint(Path(request.init_from).expanduser()) if request.init_from else None
    if source:
        parts.check_matches(source.metadata.parts, relevant=["network"])
        inherited = {name: getattr(source.metadata.config, name) for name in _ARCHITECTURE_SETTINGS}
    # A custom replay expects arrays, not dicts, and unmasked weights lack the mask's layers.
    excludes_masks = parts.replay or (source and not source.metadata.spec.mask_source)
    if excludes_masks and request.action_mask == "auto":
        request = request.replace(action_mask="off")

    request = _make_dataset_path_absolute(request)
    spec = _infer_spec(resolve_config(request, is_atari), parts)
    has_nested_images = spec.observation["kind"] in ("entries", "select")
    if has_nested_images and (parts.network or parts.replay) and request.observation_type == "auto":
        request = request.replace(observation_type="vector")  # Custom parts expect one array.
        spec = _infer_spec(resolve_config(request, is_atari), parts)
    if source and not is_atari:
        spec = _inherit_encoding(spec, source.metadata.spec, resolve_config(request, False), parts)
    config = resolve_config(request, is_atari, spec, inherited, bool(parts.network))
    _validate(config, spec, parts)
    if source and _format_sizes(source.metadata.spec) != _format_sizes(spec):
        raise TfdqnError(
            f"--init_from has weights for {_format_sizes(source.metadata.spec)}, but {config.game} "
            f"has {_format_sizes(spec)}. With --full_action_space, Atari games share their actions."
        )
    return CheckpointMetadata(config, spec, parts.names), source


def plan_resume(
    request: Config, parts: Parts, run: RunDirectory, stored: CheckpointMetadata
) -> CheckpointMetadata:
    """Returns a stored run's metadata, with the requested changes that it permits."""
    parts.check_matches(stored.parts)
    if strip_module(request.game) != strip_module(stored.config.game):
        raise TfdqnError(
            f"{run.path} holds a run of {stored.config.game}, not {request.game}. Start another "
            "run with --tag=NAME, or replace it with --overwrite."
        )
    request = _make_dataset_path_absolute(request)
    config = apply_overrides(stored.config, request, stored.spec.is_atari)
    if bool(config.dataset) != bool(stored.config.dataset):
        raise TfdqnError(
            f"{run.path} was created {'without' if config.dataset else 'with'} --dataset, and a "
            "resume cannot change that. Start another run with --tag=NAME, and --init_from to keep "
            "the weights."
        )
    config = config.replace(tag=request.tag, ckpt_dir=request.ckpt_dir)  # It may have been moved.
    if _extends_past_success(stored, request):
        config = config.replace(success_threshold=None)
    _validate(config, stored.spec, parts)
    _warn_if_flags_edited(run, stored.config)
    return dataclasses.replace(stored, config=config)


def check_env_unchanged(factory: EnvFactory, state: State, run: RunDirectory) -> None:
    """Raises TfdqnError if the environment differs from that of the run's training `state`."""
    if has_env_changed(factory, state["fingerprint"], state["collector"]["envs"]):
        raise TfdqnError(
            f"The environment {factory.config.game} has changed since {run.path} was trained on "
            "it. Start another run with --tag=NAME, replace the run with --overwrite, or continue "
            "it with --allow_env_change."
        )


def describe_encoding(spec: EnvSpec) -> str:
    """Returns a line for the log that says how observations and actions are encoded."""
    entries = [f"{entry.kind} {entry.shape} {entry.dtype}" for entry in spec.inputs.values()]
    actions = f"{spec.num_actions} actions"
    if spec.branch_sizes:
        actions = f"{len(spec.branch_sizes)} action branches"
    return f"{' + '.join(entries)}; {actions}{', masked' if spec.mask_source else ''}"


def _infer_spec(config: ResolvedConfig, parts: Parts) -> EnvSpec:
    with EnvFactory(config.get_section(EnvConfig), parts.env, None).open_env() as env:
        return env.spec


def _inherit_encoding(
    spec: EnvSpec, source: EnvSpec, config: ResolvedConfig, parts: Parts
) -> EnvSpec:
    """Returns `spec` with the observation encoding of --init_from's source, if that applies."""
    inherited = dataclasses.replace(spec, observation=source.observation, entries=source.entries)
    is_possible = not source.is_atari and bool(spec.mask_source) == bool(source.mask_source)
    if is_possible and inherited != spec:
        factory = EnvFactory(config.get_section(EnvConfig), parts.env, inherited)
        with contextlib.suppress(TfdqnError), factory.open_env():
            return inherited
    return spec


def _validate(config: ResolvedConfig, spec: EnvSpec, parts: Parts) -> None:
    validate_config(config, spec)
    if config.recurrent_units and parts.replay:
        raise TfdqnError("--recurrent_units needs the built-in sequence replay, not a custom one.")
    if config.offline and (parts.replay or parts.exploration):
        raise TfdqnError("--offline takes no steps, so it takes no custom replay or exploration.")
    check_memory(config, spec)


def _make_dataset_path_absolute(request: Config) -> Config:
    """Returns a request whose run can resume from any working directory."""
    if not request.dataset:
        return request
    return request.replace(dataset=str(Path(request.dataset).expanduser().absolute()))


def _extends_past_success(stored: CheckpointMetadata, request: Config) -> bool:
    """Returns whether the request asks a run that met its threshold to train further."""
    threshold, train_steps = stored.config.success_threshold, request.given.get("train_steps", 0)
    has_met_threshold = (
        threshold is not None and stored.score is not None and stored.score >= threshold
    )
    # Repeating the original command must not train further.
    is_repeat = "success_threshold" in request.explicit and train_steps == stored.config.train_steps
    keeps_threshold = "success_threshold" in request.given or is_repeat
    return has_met_threshold and train_steps > stored.step and not keeps_threshold


def _warn_if_flags_edited(run: RunDirectory, stored: ResolvedConfig) -> None:
    with contextlib.suppress(TfdqnError):
        if ResolvedConfig(**run.read_flags()) == stored:
            return
    _log.warning(
        "%s differs from the checkpoint's settings and will be rewritten. To change a setting, "
        "pass it as a flag.",
        run.flags_path,
    )


def _format_sizes(spec: EnvSpec) -> str:
    shapes = " and ".join(str(entry.shape) for entry in spec.inputs.values())
    return f"observations shaped {shapes} and {spec.num_actions} actions"
