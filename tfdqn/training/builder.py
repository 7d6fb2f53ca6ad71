"""Builds a run's components from its resolved settings. Importing this imports TensorFlow."""

import functools
from collections.abc import Sequence

from tfdqn.agent.action_selection import ActionSelector
from tfdqn.agent.actor import Actor
from tfdqn.agent.calibration import NormalizerCalibrator
from tfdqn.agent.compiled_loss import CompiledLoss
from tfdqn.agent.cql_loss import CQLLoss
from tfdqn.agent.dqn_loss import DQNLoss
from tfdqn.agent.exploration import EpsilonGreedy, make_exploration
from tfdqn.agent.learner import Learner, Networks
from tfdqn.agent.optimizers import GradientApplier, make_optimizer
from tfdqn.common.schedules import Interval, LinearSchedule
from tfdqn.common.specs import EnvSpec
from tfdqn.common.timer import RunTimer
from tfdqn.config import sections
from tfdqn.config.schema import ResolvedConfig
from tfdqn.envs.env import Env
from tfdqn.envs.vector_env import VectorEnv
from tfdqn.evaluation.evaluator import Evaluator
from tfdqn.evaluation.model_selection import BestScoreTracker
from tfdqn.loggers.run_logger import RunLogger
from tfdqn.networks.normalization import ObservationNormalizer
from tfdqn.networks.q_network import QNetwork
from tfdqn.replay.buffer import FrameReplay, Replay
from tfdqn.replay.demonstrations import DemonstrationReplay
from tfdqn.replay.sequences import SequenceReplay
from tfdqn.runtime.initialization import seed_keras
from tfdqn.training.collector import Collector
from tfdqn.training.metrics import TrainingMetrics
from tfdqn.training.offline import OfflineCollector
from tfdqn.training.parts import Parts
from tfdqn.training.trainer import LoopSchedule, Trainer


def build_learner(config: ResolvedConfig, spec: EnvSpec, parts: Parts) -> Learner:
    """Returns a learner with new networks. The order of creation determines their seeds."""
    network_config = config.get_section(sections.NetworkConfig)
    with seed_keras(config.seed):
        normalizer = ObservationNormalizer(network_config, spec)
        make_network = functools.partial(QNetwork, network_config, spec, normalizer, parts.network)
        online, target = make_network(), make_network()
        acting = make_network() if config.lagged_acting else online
        policy = make_network() if config.average_steps else acting
        loss = (
            parts.loss(config) if parts.loss else DQNLoss(config.get_section(sections.LossConfig))
        )
        if config.dataset and config.cql_weight:
            loss = CQLLoss(loss, config.get_section(sections.DatasetConfig), config.accumulator)
        transitions_per_sample = config.sequence_length if config.recurrent_units else 1
        compiled_loss = CompiledLoss(loss, online, config.batch_size * transitions_per_sample)
        optimizer_factory = functools.partial(
            make_optimizer, config.get_section(sections.OptimizerConfig)
        )
        applier = GradientApplier(
            functools.partial(parts.optimizer, config) if parts.optimizer else optimizer_factory,
            [*online.model.trainable_variables, *compiled_loss.trainable_variables],
            config.max_grad_norm,
        )
        learner_config = config.get_section(sections.LearnerConfig)
        networks = Networks(online, target, policy, acting)
        return Learner(learner_config, networks, compiled_loss, applier, config.burn_in_steps)


def build_replay(
    config: ResolvedConfig, spec: EnvSpec, parts: Parts, dataset: Replay | None = None
) -> Replay:
    """Returns a replay that is empty, apart from the loaded `dataset`."""
    if dataset and config.offline:
        return dataset
    if dataset:
        online_config = config.replace(batch_size=config.batch_size - config.dataset_batch_size)
        online = build_replay(online_config, spec, parts)
        return DemonstrationReplay(config.get_section(sections.DatasetConfig), dataset, online)
    if parts.replay:
        return parts.replay(config, spec)
    replay_config = config.get_section(sections.ReplayConfig)
    if config.recurrent_units:
        return SequenceReplay(replay_config, spec.add_recurrent_entries(config.recurrent_units))
    return FrameReplay(replay_config, spec)


def build_trainer(
    config: ResolvedConfig,
    spec: EnvSpec,
    parts: Parts,
    envs: VectorEnv,
    evaluation_envs: Sequence[Env],
    logger: RunLogger,
    timer: RunTimer,
    dataset: Replay | None = None,
) -> Trainer:
    """Returns a trainer at step 0. `threads` and `precision` must not be automatic."""
    learner = build_learner(config, spec, parts)
    exploration_config = config.get_section(sections.ExplorationConfig)
    if parts.exploration:
        exploration = parts.exploration(config)
    elif config.offline:
        exploration = EpsilonGreedy(LinearSchedule(0.0, 0.0, 0))  # Only its level is read.
    else:
        exploration = make_exploration(exploration_config, len(spec.branch_sizes) or 1)
    tracker = BestScoreTracker(config.success_threshold)
    evaluation_config = config.get_section(sections.EvaluationConfig)
    selector = ActionSelector(learner.policy)
    actor = Actor(exploration_config, learner.acting, exploration)
    collector_type = OfflineCollector if config.offline else Collector
    # Replay has no valid slot until every environment has a complete window.
    warmup_steps = max(config.replay_start_size, config.num_envs * (config.window_steps + 1))
    schedule = LoopSchedule(
        limit=Interval(config.train_steps, config.train_episodes),
        max_seconds=60 * config.max_minutes,
        first_update_step=0 if config.offline else warmup_steps,
        steps_per_update=config.update_freq,
        target_sync=Interval(config.target_update_steps, config.target_update_episodes),
        log_steps=config.log_steps,
        judge=config.judge,
        keeps_evaluated=config.keep_evaluated,
        overlaps_learning=config.threads > 1,
        has_lagged_acting=config.lagged_acting,
    )
    return Trainer(
        schedule=schedule,
        collector=collector_type(envs, actor, spec),
        replay=build_replay(config, spec, parts, dataset),
        learner=learner,
        calibrator=NormalizerCalibrator(
            config.get_section(sections.ReplayConfig), learner.online.normalizer
        ),
        evaluator=Evaluator(evaluation_config, evaluation_envs, selector, tracker, timer),
        tracker=tracker,
        metrics=TrainingMetrics(config.num_envs),
        logger=logger,
        timer=timer,
    )
