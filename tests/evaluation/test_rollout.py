"""Evaluation episodes."""

import numpy as np
import pytest

from tests.envs.helpers import StubEnv, make_env
from tests.evaluation.helpers import ConstantSelector, make_config
from tfdqn.envs.atari_backend import AtariBackend
from tfdqn.evaluation.rollout import evaluate_policy


def test_scores_do_not_depend_on_the_env_count():
    config, envs = make_config(eval_eps=1), [make_env(game="CartPole-v1") for _ in range(8)]
    single, batched = (
        evaluate_policy(envs[:count], ConstantSelector(0), config, range(20)) for count in (1, 8)
    )
    assert single.scores == batched.scores
    assert len(single.scores) == 20 and len(set(single.scores)) > 5
    assert single.stderr == pytest.approx(np.std(single.scores, ddof=1) / 20**0.5)
    assert evaluate_policy(envs, ConstantSelector(0), config, range(20), (1,)) != single


def test_two_threads_match_one_and_propagate_errors():
    envs = [make_env(game="assault", max_episode_steps=80, random_starts=0) for _ in range(3)]
    configs = [make_config("assault", eval_eps=1, threads=threads) for threads in (1, 2)]
    serial, threaded = (evaluate_policy(envs, ConstantSelector(0, 7), c, range(5)) for c in configs)
    assert serial == threaded and len(serial.scores) == 5 and len(set(serial.scores)) > 1

    class FailingSelector(ConstantSelector):
        def __call__(self, states):  # The second thread has one environment.
            return super().__call__(states) if len(states["observation"]) == 2 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        evaluate_policy(envs, FailingSelector(0, 7), configs[1], range(3))


def test_consecutive_batches_cover_the_noop_starts_evenly(monkeypatch):
    env = make_env(game="breakout", max_episode_steps=1, random_starts=6)
    sample_start_actions, noop_counts = AtariBackend._sample_start_actions, []

    def record_start_actions(backend, start_index):
        noop_counts.append(len(actions := sample_start_actions(backend, start_index)))
        return actions

    monkeypatch.setattr(AtariBackend, "_sample_start_actions", record_start_actions)
    for indices in (range(4), range(4, 12)):
        evaluate_policy([env], ConstantSelector(0, 4), make_config("breakout"), indices, (7,))
    assert sorted(noop_counts) == sorted([1, 2, 3, 4, 5, 6] * 2)


def test_stall_steps_truncates_an_episode_without_rewards():
    config = make_config("breakout", eval_eps=0, stall_steps=200)
    result = evaluate_policy([make_env(game="breakout")], ConstantSelector(0, 4), config, range(1))
    assert (result.truncated_count, result.step_count, result.stderr) == (1, 200, None)


def test_policy_is_greedy_and_returns_are_discounted():
    config = make_config(init_eps=1, eval_eps=0, discount=0.5)
    result = evaluate_policy([make_env(game="Fork-v0")], ConstantSelector(1), config, range(30))
    assert set(result.scores) == {0.5 + 0 - 1.5}
    assert result.q_sum / result.step_count == 1
    assert result.return_sum / result.step_count == pytest.approx((0.125 - 0.75 - 1.5) / 3)


def test_random_actions_are_legal():
    stub = StubEnv(info={"action_mask": [1, 0, 1]})
    env = make_env(custom_factory=lambda: stub, max_episode_steps=50)
    evaluate_policy([env], ConstantSelector(1, 3), make_config(eval_eps=1), range(1))
    assert set(stub.received_actions) == {0, 2}


def test_recurrent_state_is_cleared_between_episodes():
    class CountingSelector(ConstantSelector):
        def __call__(self, states):
            counts.append(states["count"].item())
            return super().__call__(states) | {"count": states["count"] + 1}

        def make_initial_state(self, batch_size):
            return {"count": np.zeros(batch_size)}

    counts, env = [], make_env(game="Loop-v0", max_episode_steps=3)
    evaluate_policy([env], CountingSelector(0), make_config(), range(2))
    assert counts == [0, 1, 2, 0, 1, 2]
