"""Training, play and episode replay on every Atari ROM."""

import pytest

from tests.conftest import ATARI, train_agent
from tests.envs.helpers import make_env, play_randomly
from tfdqn.envs.registry import list_rom_names


@pytest.mark.thorough
@pytest.mark.parametrize("rom", list_rom_names())
def test_rom_trains_plays_and_replays(cli, tmp_path, rom):
    settings = {"game": rom, "train_steps": 300, "max_episode_steps": 0, "eval_steps": 0}
    result = train_agent(tmp_path, ATARI | settings)
    assert result.updates == 24
    flags = ["--episodes=1", "--checkpoint=latest", "--stall_steps=1000", "--json"]
    assert 0 < cli("play", result.run_dir, *flags).json["lengths"][0] <= 27_000

    original, reused = make_env(1, game=rom), make_env(2, game=rom)
    play_randomly(reused, 40)
    play_randomly(original, 40)
    reused.replay_trace(trace := original.get_trace())
    assert reused.compute_checksum() == trace["check"]
