"""The `play` command: restores a checkpoint and runs episodes, with optional recording."""

import contextlib
import logging
import os
from pathlib import Path

from tfdqn.checkpointing.checkpoints import CheckpointMetadata
from tfdqn.common.errors import TfdqnError
from tfdqn.common.paths import PRETRAINED_DIR
from tfdqn.config.resolution import apply_overrides
from tfdqn.config.schema import SETTINGS, Config, ResolvedConfig
from tfdqn.config.sections import EnvConfig, EvaluationConfig, PlayConfig, WorkerConfig
from tfdqn.envs.factory import EnvFactory, canonicalize_request
from tfdqn.envs.registry import import_wrapper_modules, strip_module
from tfdqn.envs.workers.automatic import add_workers_if_slow
from tfdqn.envs.workers.requested import has_requested_workers, open_worker_envs
from tfdqn.evaluation.rollout import MAX_EVAL_ENVS, Evaluation, StepObserver, evaluate_policy
from tfdqn.evaluation.trajectories import open_trajectory_writer
from tfdqn.inference.loading import load_policy
from tfdqn.inference.run_reference import RunLike, resolve_run
from tfdqn.runtime import host_state, system
from tfdqn.training.parts import Parts

_log = logging.getLogger(__name__)
_OVERRIDABLE = ["seed", *(name for name, setting in SETTINGS.items() if setting.is_play_override)]


def play(request: Config, run: RunLike | None = None, parts: Parts | None = None) -> Evaluation:
    """Plays `run`, or else the run that `request` names. The request's settings are not stored.

    The result has no episodes if the window is closed before the first one ends.
    """
    if request.pretrained:
        run = _find_pretrained(request, run)
    if isinstance(run, Config):  # Its wrappers may name modules that a stored run cannot import.
        import_wrapper_modules(run.wrappers)
    reference = resolve_run(request if run is None else run, parts, request.given.get("checkpoint"))
    weights, parts = reference.find_weights(), reference.parts
    metadata = weights.metadata
    spec = metadata.spec
    parts.check_matches(metadata.parts, relevant=["env", "network"])
    threads = system.resolve_thread_count(request.threads)
    config = _apply_request(metadata, request).replace(threads=threads)
    is_shown = bool(config.render or config.video)
    if config.saliency and not (is_shown and spec.is_image):
        raise TfdqnError("--saliency needs image observations, and --render or --video.")

    with contextlib.ExitStack() as exit_stack:
        # Observers follow one environment, so it must run every episode.
        env_count = 1 if is_shown or config.trajectories else min(config.episodes, MAX_EVAL_ENVS)
        factory = EnvFactory(config.get_section(EnvConfig), parts.env, spec)
        workers = config.replace(num_envs=env_count).get_section(WorkerConfig)
        # A trajectory writer reads raw observations from the backend.
        if has_requested_workers(workers) and not config.trajectories:
            envs = exit_stack.enter_context(open_worker_envs(factory, workers, env_count, is_shown))
        else:
            envs = [exit_stack.enter_context(factory.open_env(is_shown)) for _ in range(env_count)]
            exit_stack.enter_context(add_workers_if_slow(envs, factory, workers, is_shown))
        observers: list[StepObserver] = []
        if config.trajectories:
            writer = open_trajectory_writer(Path(config.trajectories), config.overwrite, envs[0])
            observers.append(exit_stack.enter_context(writer))
        viewer = None
        if is_shown:
            with host_state.preserve_environ():
                os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
                from tfdqn.rendering.episode_viewer import EpisodeViewer

            viewer = EpisodeViewer(
                config.get_section(PlayConfig), spec, envs[0].fps, config.overwrite
            )
            observers.append(exit_stack.enter_context(viewer))

        _log.info("Playing %s with the weights of step %s", config.game, f"{metadata.step:,}")
        policy = reference.policy or load_policy(reference, weights, threads)
        if viewer and config.saliency:
            viewer.show_saliency(policy.network)
        # Evaluations during training use nonempty streams, so these episodes are always new.
        return evaluate_policy(
            envs,
            policy.selector,
            config.get_section(EvaluationConfig),
            range(config.episodes),
            observers=observers,
            should_stop=lambda: viewer is not None and viewer.has_quit,
        )


def _find_pretrained(request: Config, run: RunLike | None) -> Path:
    if run is not None or request.tag or "checkpoint" in request.given:
        raise TfdqnError("--pretrained takes only --game: no run, --tag or --checkpoint.")
    game = canonicalize_request(request).game
    available = sorted(entry.name for entry in PRETRAINED_DIR.iterdir() if entry.is_dir())
    if game not in available:
        raise TfdqnError(f"No policy for {game} is bundled, only for {', '.join(available)}.")
    return PRETRAINED_DIR / game


def _apply_request(metadata: CheckpointMetadata, request: Config) -> ResolvedConfig:
    import_wrapper_modules(request.wrappers)
    if "game" in request.explicit:
        request = canonicalize_request(request, has_custom_env="env" in metadata.parts)
        if strip_module(request.game) != strip_module(metadata.config.game):
            raise TfdqnError(f"That is a run of {metadata.config.game}, not of {request.game}.")
    # A callback's policy also has the settings of one command, such as `overwrite`.
    stored = ResolvedConfig(**metadata.config.get_stored_settings())
    return apply_overrides(stored, request, metadata.spec.is_atari, _OVERRIDABLE)
