"""Episode statistics and traces."""

import numpy as np
import pytest

from tests.envs.helpers import StubEnv, make_env, play_randomly


@pytest.mark.parametrize("game", ["qbert", "tetris", "yars_revenge", "CartPole-v1"])
def test_episode_depends_only_on_its_seed_and_actions(game):
    settings = {"game": game} if game == "CartPole-v1" else {"game": game, "sticky_actions": 0.25}
    original, reused = make_env(5, **settings), make_env(0, **settings)
    play_randomly(reused, 77, seed=1)
    play_randomly(original, 8)
    assert not reused.replay_trace(trace := original.get_trace())
    assert reused.compute_checksum() == trace["check"]
    assert play_randomly(original, 150) == play_randomly(reused, 150)
    assert original.compute_checksum() == reused.compute_checksum()


def test_replay_trace_stops_before_an_illegal_action():
    stub = StubEnv(info={"action_mask": [1, 0, 1]})
    env = make_env(custom_factory=lambda: stub)
    assert env.replay_trace({"seed": 0, "actions": np.array([0, 2, 1, 0])})
    assert stub.received_actions == [0, 2]


def test_episode_counts_rewards_and_keeps_the_final_info():
    stub = StubEnv()
    env = make_env(custom_factory=lambda: stub)
    for stub.reward in (2.0, -0.5, 0.0):
        env.step(0)
    stub.reward, stub.truncated, stub.info = 1.0, True, {"is_success": True}
    env.step(0)
    stub.info.clear()
    episode = env.episode
    assert (episode.score, episode.length, episode.successes, episode.failures) == (2.5, 4, 2, 1)
    assert (episode.truncated, episode.info) == (True, {"is_success": True})
