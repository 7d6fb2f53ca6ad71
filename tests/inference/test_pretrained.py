"""The policies bundled with tfdqn."""

import re

import pytest

from tests.conftest import ROOT
from tfdqn.common.paths import PRETRAINED_DIR

GAMES = sorted(directory.name for directory in PRETRAINED_DIR.iterdir())
# The other policies' minimum scores are far below their worst episodes, so one episode suffices.
EPISODE_COUNTS = {"CartPole-v1": 8, "breakout": 8, "pong": 2}
QUICK_GAMES = ["CartPole-v1", "boxing", "qbert"]


@pytest.mark.parametrize(
    "game",
    [pytest.param(g, marks=() if g in QUICK_GAMES else pytest.mark.thorough) for g in GAMES],
)
def test_pretrained_policy_reaches_documented_score(cli, game):
    manual = (ROOT / "docs" / "watching.md").read_text()
    minimum_score = float(re.search(rf"^\| `{game}` \|.*\| (\S+) \|$", manual, re.MULTILINE)[1])
    episodes = EPISODE_COUNTS.get(game, 1)
    result = cli("play", "--pretrained", f"--game={game}", f"--episodes={episodes}", "--json").json
    assert result["mean"] >= minimum_score


@pytest.mark.parametrize("game", [game for game in GAMES if game not in QUICK_GAMES])
def test_pretrained_policy_loads_and_plays(cli, game):
    flags = [f"--game={game}", "--episodes=1", "--max_episode_steps=5", "--json"]
    assert cli("play", "--pretrained", *flags).json["lengths"] == [5]


def test_pretrained_policies_total_under_10_megabytes():
    assert sum(path.stat().st_size for path in PRETRAINED_DIR.glob("*/*")) < 10e6


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("play --game=Alien", "No policy for alien is bundled, only for CartPole-v1"),
        ("play checkpoints/pong", "takes only --game"),
        ("play --checkpoint=latest", "takes only --game"),
        ("train", "is a flag of play"),
    ],
)
def test_pretrained_rejects_invalid_arguments(cli, args, message):
    assert message in cli(*args.split(), "--pretrained").stderr
