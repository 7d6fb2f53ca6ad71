"""Published Atari reference scores, and the named suites of games."""

import csv
import functools
from pathlib import Path
from typing import NamedTuple

from tfdqn.config.schema import Config

ATTRIBUTION = (
    "Random and human scores are DeepMind's Atari-57 baselines, as listed in dqn_zoo. DQN scores "
    "are from Mnih et al. 2015, as listed in ChainerRL: the best checkpoint of 50,000,000 steps, "
    "over 30 episodes of at most five minutes, with epsilon 0.05. All start with up to 30 no-ops "
    "and have no sticky actions."
)
_PROTOCOL = {
    "sticky_actions": 0.0,
    "random_starts": 30,
    "random_start_actions": False,
    "frame_skip": 4,
    "full_action_space": False,
    "actions": (),
    "mode": -1,
    "difficulty": -1,
    "max_episode_steps": 0,
    "eval_eps": 0.05,
}


class ReferenceScores(NamedTuple):
    """The published scores of one Atari game, and the suites that include it."""

    random: float
    human: float
    dqn: float | None
    suites: list[str]

    def normalize(self, score: float) -> float:
        """Returns the human-normalized score: 0 for a random policy, 1 for the human tester."""
        return (score - self.random) / (self.human - self.random)


@functools.cache
def load_reference_scores() -> dict[str, ReferenceScores]:
    """Returns the reference scores by ROM name."""
    with Path(__file__).with_name("published_scores.csv").open() as file:
        return {
            row["game"]: ReferenceScores(
                random=float(row["random"]),
                human=float(row["human"]),
                dqn=float(row["dqn"]) if row["dqn"] else None,
                suites=row["suites"].split(),
            )
            for row in csv.DictReader(file)
        }


def get_suite_games(name: str) -> list[str]:
    """Returns the games of atari5, atari100k or atari57, or [] for any other name."""
    return [
        game for game, scores in load_reference_scores().items() if name.lower() in scores.suites
    ]


def get_protocol_differences(config: Config) -> list[str]:
    """Returns the settings in which a run's protocol differs from the published one."""
    return [name for name, value in _PROTOCOL.items() if getattr(config, name) != value]
