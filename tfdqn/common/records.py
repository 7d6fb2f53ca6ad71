"""The records that a run logs. Field names are stored data: CSV columns and TensorBoard tags."""

from typing import NamedTuple


class EpisodeRecord(NamedTuple):
    """A finished training episode: a row of episodes.csv.

    It has no wall time, so that identical runs have identical rows.
    """

    step: int  # The step at which the episode ended.
    episode: int  # The number of episodes finished, including this one.
    score: float  # The sum of raw rewards.
    length: int  # In steps.
    train_reward: float  # The sum of rewards after clipping and shaping.
    successes: int  # The number of positive rewards.
    failures: int  # The number of negative rewards.
    mean_100: float  # The mean of the last 100 scores, or of all while there are fewer.
    running_score: float  # An exponential moving average of the scores.
    loss: float | None  # This and q_mean are means over the updates made during the episode.
    q_mean: float | None


class ProgressRecord(NamedTuple):
    """Training statistics since the previous record: a row of progress.csv.

    The fields from `loss` on are means over updates, and None if there was no update.
    """

    step: int
    seconds: float  # Wall time, summed over resumes.
    updates: int  # Gradient steps since the start of the run.
    steps_per_second: float
    exploration: float  # Epsilon, or the softmax temperature.
    learning_rate: float
    loss: float | None = None
    q_mean: float | None = None
    q_std: float | None = None
    td_error: float | None = None
    gradient_norm: float | None = None


class EvaluationRecord(NamedTuple):
    """The result of a periodic evaluation: a row of evals.csv."""

    step: int
    seconds: float  # Wall time, summed over resumes.
    mean: float  # The mean raw score.
    stderr: float | None  # The standard error of `mean`; None for a single episode.
    episodes: int
    cut: int  # The number of truncated episodes.
    predicted_q: float  # The mean Q-value over the visited states.
    real_return: float  # The mean discounted training return observed from those states.
    confirmation: float | None  # The mean score of confirmation episodes, if any were run.
