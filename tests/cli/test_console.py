"""Progress lines, score formatting and help text."""

from types import SimpleNamespace

from tfdqn.cli import console
from tfdqn.cli.help import format_settings
from tfdqn.config.settings import Scope, Setting


def test_remaining_time_uses_the_mean_rate_since_the_start(monkeypatch, capsys):
    seconds = iter([0, 90, 100])
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    bar = console.ProgressBar(total=21_000, initial=1_000, unit="steps")
    bar.set_count(10_999)
    bar.set_count(11_000)
    assert capsys.readouterr().err.splitlines()[-1] == (
        "11,000/21,000 steps, 100 steps/s, 01:40 left"
    )


def test_format_score_names_the_truncation_limit():
    text = console.format_score(0.94, None, 3, 2, "max_episode_steps=500")
    assert text == "0.94 over 3 episodes (2 reached max_episode_steps=500)"


def test_help_merges_nonadjacent_groups_and_lists_conditional_defaults():
    settings = [
        Setting(1, "", "Run", Scope.FREE, name="a"),
        Setting(2, "", "Network", Scope.FREE, name="b", grid_default=0, recurrent_default=4),
        Setting(3, "", "Run", Scope.FREE, name="c"),
    ]
    assert format_settings(settings) == (
        "\nRun:\n  --a=1\n  --c=3\n\nNetwork:\n  --b=2 (0 for grids) (4 if recurrent)"
    )
