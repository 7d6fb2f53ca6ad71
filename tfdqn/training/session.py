"""Opens a run for training: locks its directory, and creates or restores its components."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import psutil

from tfdqn.agent.policy import Policy
from tfdqn.checkpointing.checkpoints import CheckpointMetadata
from tfdqn.checkpointing.migrations import migrate_state
from tfdqn.checkpointing.run_directory import RunDirectory
from tfdqn.common.timer import RunTimer
from tfdqn.config.memory import check_memory
from tfdqn.config.schema import Config, ResolvedConfig
from tfdqn.config.sections import EnvConfig, WorkerConfig
from tfdqn.envs.env import Env
from tfdqn.envs.factory import EnvFactory
from tfdqn.envs.vector_env import VectorEnv
from tfdqn.envs.workers.automatic import add_workers_if_slow
from tfdqn.envs.workers.requested import has_requested_workers, open_worker_envs
from tfdqn.envs.wrappers import get_step_limit
from tfdqn.evaluation.rollout import MAX_EVAL_ENVS
from tfdqn.replay.dataset_replay import DatasetReplay
from tfdqn.runtime import initialization, system
from tfdqn.training.dataset_loading import check_dataset_unchanged, load_dataset
from tfdqn.training.parts import Parts
from tfdqn.training.planning import (
    check_env_unchanged,
    describe_encoding,
    plan_new_run,
    plan_resume,
)
from tfdqn.training.run_policy import RunPolicy

if TYPE_CHECKING:
    from tfdqn.checkpointing.checkpointer import Checkpointer
    from tfdqn.training.trainer import Trainer

_log = logging.getLogger(__name__)


class Session:
    """A locked run with a trainer at its latest checkpoint. `exit_stack` releases its resources.

    TensorFlow is imported only after the settings and the environments have been validated.

    Attributes:
        config: The settings of this session, with `threads` and `precision` resolved.
    """

    trainer: Trainer
    checkpointer: Checkpointer
    config: ResolvedConfig

    def __init__(
        self,
        request: Config,
        parts: Parts,
        run: RunDirectory,
        timer: RunTimer,
        exit_stack: contextlib.ExitStack,
        callbacks: Sequence[object] = (),
    ) -> None:
        self._callbacks = callbacks
        self._parts, self._run, self._timer, self._exit_stack = parts, run, timer, exit_stack
        self._policy: Policy | None = None
        if request.overwrite or run.is_vacant:
            self._create(request)
        else:
            self._resume(request)

    def log_scalar(self, name: str, value: float) -> None:
        self.trainer.logger.log_scalars(self.trainer.metrics.steps, {name: value})

    def get_policy(self) -> Policy:
        network = self.trainer.learner.policy
        if self._policy is None:
            metadata = CheckpointMetadata(self.config, self.spec, self._parts.names)
            self._policy = RunPolicy(metadata, network, self._run.path, self._parts)
        self._policy.step = self.trainer.metrics.steps
        return self._policy

    def _create(self, request: Config) -> None:
        run = self._run
        run.check_can_overwrite()
        metadata, source = plan_new_run(request, self._parts)
        self._set_environment(metadata)
        self._dataset = self._load_dataset(metadata.config)
        self._exit_stack.enter_context(run.lock())
        envs = self._open_envs(metadata.config)
        _log.info("Starting %s in %s: %s", request.game, run.path, describe_encoding(self.spec))
        self._initialize_tensorflow(metadata.config)
        if metadata.config.precision == "auto":
            config = metadata.config.replace(precision=self._select_precision())
            metadata = dataclasses.replace(metadata, config=config)
        self._build(metadata, metadata.config, envs)
        if source:
            self.trainer.learner.load_initial_weights(source.tensor_files)
            self.trainer.calibrator.freeze_loaded_scales()
        if self._dataset:
            self.trainer.calibrator.observe_dataset(self._dataset.iterate_vector_frames())
        self.trainer.reset()
        with run.create(metadata.config, [system.get_provenance()], overwrite=request.overwrite):
            self.trainer.logger.create()
            self.checkpointer.save_latest(0)

    def _resume(self, request: Config) -> None:
        run = self._run
        made_by = run.read_info()["made_by"]
        self._exit_stack.enter_context(run.lock())
        checkpoint = run.latest.load_latest(verify_state=True)
        metadata = plan_resume(request, self._parts, run, checkpoint.metadata)
        state = migrate_state(run.latest.load_state(checkpoint), checkpoint)
        self._set_environment(metadata)
        # A run at step 0 has learned nothing: typically its environment failed, and was then fixed.
        if metadata.step and not (self.spec.is_atari or request.allow_env_change):
            check_env_unchanged(self._env_factory, state, run)
        self._dataset = self._load_dataset(metadata.config)
        if self._dataset:
            check_dataset_unchanged(self._dataset, state["replay"], metadata.config)
        envs = self._open_envs(metadata.config)
        _log.info("Resuming %s from step %s", run.path, f"{metadata.step:,}")
        self._initialize_tensorflow(metadata.config)
        config, provenance = metadata.config, system.get_provenance()
        if config.precision == "bfloat16" and provenance["cpu"] != made_by[0]["cpu"]:
            config = config.replace(precision=self._select_precision())
            _log.info("The run started on another CPU. This one computes in %s.", config.precision)
        self._build(metadata, config, envs)
        self.checkpointer.restore(checkpoint, state)
        self._reconcile_best_score()
        run.write_info(
            metadata.config, made_by if provenance in made_by else [*made_by, provenance]
        )

    def _set_environment(self, metadata: CheckpointMetadata) -> None:
        self.spec = metadata.spec
        self._env_factory = EnvFactory(
            metadata.config.get_section(EnvConfig), self._parts.env, self.spec
        )

    def _load_dataset(self, config: ResolvedConfig) -> DatasetReplay | None:
        if not config.dataset:
            return None
        with self._env_factory.open_env() as env:
            step_limit = get_step_limit(config, env.unwrapped.time_limit)
        return load_dataset(config, self.spec, step_limit)

    def _open_envs(self, config: ResolvedConfig) -> list[Env]:
        """Returns the training environments, followed by those for evaluation."""
        count = config.has_evaluation * min(config.eval_episodes, MAX_EVAL_ENVS)
        count += _count_training_envs(config)
        factory, workers = self._env_factory, config.get_section(WorkerConfig)
        enter_context = self._exit_stack.enter_context
        if has_requested_workers(workers):
            return enter_context(open_worker_envs(factory, workers, count, config.render))
        envs: list[Env] = []
        for index in range(count):
            # The second instance shows the cost of each, without that of imports and caches.
            previous_bytes = _measure_memory() if index == 1 else 0
            context = self._env_factory.open_env(render=config.render and index == 0)
            envs.append(self._exit_stack.enter_context(context))
            if index == 1:
                check_memory(config, self.spec, count * (_measure_memory() - previous_bytes))
        enter_context(add_workers_if_slow(envs, factory, workers, config.render, self._callbacks))
        return envs

    def _initialize_tensorflow(self, config: ResolvedConfig) -> None:
        initialization.initialize_tensorflow(system.resolve_thread_count(config.threads))
        self._exit_stack.enter_context(initialization.deterministic_ops())
        self._exit_stack.enter_context(initialization.cache_onednn_primitives())

    def _select_precision(self) -> str:
        is_faster = self.spec.images and system.has_fast_bfloat16() and not initialization.has_gpu()
        return "bfloat16" if is_faster else "float32"

    def _build(self, metadata: CheckpointMetadata, config: ResolvedConfig, envs: list[Env]) -> None:
        from tfdqn.checkpointing.checkpointer import Checkpointer
        from tfdqn.loggers.run_logger import RunLogger
        from tfdqn.training.builder import build_trainer

        self.config = config = config.replace(threads=system.resolve_thread_count(config.threads))
        logger = RunLogger(self._run.path, metadata.config.get_stored_settings(), envs[0].fps)
        self._exit_stack.callback(logger.close)
        count = _count_training_envs(config)
        vector_env = VectorEnv(envs[:count], config.seed)
        self.trainer = trainer = build_trainer(
            config,
            self.spec,
            self._parts,
            vector_env,
            envs[count:],
            logger,
            self._timer,
            self._dataset,
        )
        components = trainer.get_components() | {"fingerprint": self._env_factory.fingerprint}
        self.checkpointer = Checkpointer(self._run, metadata, trainer.learner.variables, components)

    def _reconcile_best_score(self) -> None:
        """Lowers the restored best score if its checkpoint is missing or corrupt."""
        tracker, saved_score = self.trainer.tracker, self.checkpointer.best_score
        if tracker.best_score is not None and (
            saved_score is None or saved_score < tracker.best_score
        ):
            directory = self._run.best.directory
            _log.warning(
                "The weights that scored %g are missing from %s.", tracker.best_score, directory
            )
            tracker.revert(saved_score)


def _count_training_envs(config: ResolvedConfig) -> int:
    return 1 if config.offline else config.num_envs


def _measure_memory() -> int:
    """Returns the resident bytes of this process and of any simulators that it has started."""
    process, total = psutil.Process(), 0
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total
