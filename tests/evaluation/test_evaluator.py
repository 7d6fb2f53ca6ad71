"""Periodic evaluation and the confirmation of high scores."""

import itertools

import pytest

from tests.envs.helpers import DelayedRewardEnv, StubEnv, make_env
from tests.evaluation.helpers import ConstantSelector, make_config
from tfdqn.common.schedules import Counts
from tfdqn.common.timer import RunTimer
from tfdqn.evaluation.evaluator import Evaluator
from tfdqn.evaluation.model_selection import BestScoreTracker


def make_evaluator(envs, **settings):
    config = make_config(**settings)
    tracker, selector = BestScoreTracker(config.success_threshold), ConstantSelector(0)
    return Evaluator(config, envs, selector, tracker, RunTimer(0)), tracker


class ScriptedScoreEnv(StubEnv):
    """One-step episodes whose rewards come from the iterator `scores`."""

    def step(self, action):
        self.reward, self.terminated = next(self.scores), True
        return super().step(action)

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset()


class ScriptedRun:
    """Evaluates every 10,000 steps, with 3 episodes per batch."""

    def __init__(self, **settings):
        self.env, self.step = ScriptedScoreEnv(seeds=[]), 0
        envs = [make_env(custom_factory=lambda: self.env, max_episode_steps=9)]
        self.evaluator, self.tracker = make_evaluator(envs, eval_episodes=3, **settings)

    def evaluate(self, first_scores, later_scores=()):
        self.env.scores = itertools.chain(first_scores, itertools.cycle(later_scores))
        self.env.seeds.clear()
        self.step += 10_000
        return self.evaluator.evaluate(Counts(self.step), lambda: False)


def test_best_score_requires_confirmation_episodes():
    run = ScriptedRun(success_threshold=19)
    assert run.evaluate([6, 6, 6], [5]).is_best
    assert len(set(run.env.seeds)) == 3 + 30
    outcome = run.evaluate([21, 21, 21], [3])
    assert (outcome.record.mean, outcome.record.confirmation, outcome.is_best) == (21, 3, False)
    assert run.evaluate([4, 4, 4]).record.confirmation is None
    assert (run.tracker.best_score, run.tracker.has_succeeded) == (5, False)


@pytest.mark.parametrize(
    ("threshold", "later_scores", "expected"),
    [
        (19, [21] * 12 + [-21] * 3, False),
        (19, [19, 20, 21], True),
        (0.03, [0.03], True),  # The floating-point sum of 30 such scores, over 30, is below 0.03.
        (-110, [-100, -105], True),
    ],
)
def test_success_depends_on_the_confirmation_episodes(threshold, later_scores, expected):
    run = ScriptedRun(success_threshold=threshold)
    run.evaluate([21, 21, 21], later_scores)
    assert run.tracker.has_succeeded == expected


def test_higher_variance_gets_more_episodes():
    episode_counts = []
    for later_scores in ([20], [16, 20, 24], [12, 20, 28]):
        (run := ScriptedRun(success_threshold=19)).evaluate([20] * 3, later_scores)
        assert run.tracker.has_succeeded
        episode_counts.append(len(run.env.seeds) - 3)
    assert episode_counts[0] == episode_counts[1] == 30 < episode_counts[2]


def test_episode_without_a_declared_limit_is_scored_whole():
    envs = [make_env(custom_factory=DelayedRewardEnv)]
    evaluator, _ = make_evaluator(envs, eval_episodes=2, judge="mean_100")
    record = evaluator.evaluate(Counts(10_000), lambda: False).record
    assert (record.mean, record.episodes, record.cut) == (1, 2, 0)


def test_nonterminating_env_costs_one_episode_per_batch():
    stubs = [StubEnv(reward=1.0) for _ in range(4)]
    envs = [make_env(custom_factory=lambda s=s: s, fallback_episode_steps=270) for s in stubs]
    record = make_evaluator(envs)[0].evaluate(Counts(100), lambda: False).record
    assert (record.mean, record.episodes, record.cut, record.confirmation) == (270, 1, 1, 270)
    assert sum(len(stub.received_actions) for stub in stubs) == 2 * 270


def test_interrupted_evaluation_remains_due():
    evaluator, tracker = make_evaluator([make_env(game="Fork-v0")], eval_steps=100)
    assert not evaluator.schedule.is_due(Counts(99), is_final=False)
    assert evaluator.schedule.is_due(Counts(99), is_final=True)
    assert evaluator.evaluate(Counts(100), lambda: True) is None
    assert evaluator.schedule.is_due(Counts(100), is_final=False) and tracker.best_score is None
    evaluator.evaluate(Counts(100), lambda: False)
    assert not evaluator.schedule.is_due(Counts(100), is_final=True)


@pytest.mark.parametrize(
    ("settings", "first_scores", "expected"),
    [
        ({}, [19, 19, 3], True),
        ({}, [21, 3, 3], False),
        ({"success_threshold": None}, [19, 19, 3], False),
        ({"judge": "mean_100"}, [19, 19, 3], False),
        ({"near_threshold_eval_steps": 0}, [19, 19, 3], False),
    ],
)
def test_median_at_the_threshold_shortens_the_next_interval(settings, first_scores, expected):
    settings = {"success_threshold": 19, "near_threshold_eval_steps": 2000} | settings
    run, resumed = ScriptedRun(**settings), ScriptedRun(**settings)
    for training_score in (3, 19):
        run.evaluator.schedule.observe_score(training_score)
    run.evaluate(first_scores, [5])
    resumed.evaluator.schedule.restore(run.evaluator.schedule.state())
    assert not resumed.evaluator.schedule.is_due(Counts(11_999), is_final=False)
    assert resumed.evaluator.schedule.is_due(Counts(12_000), is_final=False) == expected
    resumed.step = run.step
    resumed.evaluate([3, 3, 3], [3])
    assert not resumed.evaluator.schedule.is_due(Counts(22_000), is_final=False)


@pytest.mark.parametrize(
    ("settings", "expected_step"), [({}, 40_000), ({"eval_steps": 10_000}, 20_000)]
)
def test_long_evaluation_postpones_only_the_default_interval(settings, expected_step):
    envs = [make_env(custom_factory=StubEnv, max_episode_steps=1050)]
    evaluator, resumed = (make_evaluator(envs, judge="mean_100", **settings)[0] for _ in range(2))
    evaluator.evaluate(Counts(10_000), lambda: False)  # 20 episodes take 21,000 steps.
    resumed.schedule.restore(evaluator.schedule.state())
    assert not resumed.schedule.is_due(Counts(expected_step - 1), is_final=False)
    assert resumed.schedule.is_due(Counts(expected_step), is_final=False)
    assert resumed.schedule.is_due(Counts(10_001), is_final=True)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([3, 3, 3, 19, 19, 19], True),
        ([19, 19, 19, 3, 3, 3], False),
        ([21, 21, 18, 18, 18], False),
        ([19, 19, 19, 19], False),
    ],
)
def test_last_five_training_episodes_determine_the_interval(scores, expected):
    schedule = ScriptedRun(success_threshold=19, near_threshold_eval_steps=2000).evaluator.schedule
    for score in scores:
        schedule.observe_score(score)
    assert schedule.is_due(Counts(2000), is_final=False) == expected


def test_max_eval_ratio_scales_the_budget_of_a_ranking():
    run = ScriptedRun(max_eval_ratio=0.003)
    run.evaluate([6, 6, 6], [5])
    assert len(run.env.seeds) == 3 + 0.2 * 0.003 * 10_000
