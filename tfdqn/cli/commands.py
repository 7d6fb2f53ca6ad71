"""The commands. Each imports its dependencies lazily, so that --help and flag errors are fast."""

import dataclasses
import json
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tfdqn import __version__
from tfdqn.cli.console import format_score
from tfdqn.cli.help import format_settings
from tfdqn.common.errors import TfdqnError, format_suggestion
from tfdqn.config import flag_files
from tfdqn.config.command_options import OUTPUT_SETTINGS, SWEEP_SETTINGS, Output, Sweep
from tfdqn.config.schema import SETTINGS, Config
from tfdqn.config.settings import Scope, Setting

ALL_SETTINGS = SETTINGS | OUTPUT_SETTINGS | SWEEP_SETTINGS
INTERRUPTED_EXIT_STATUS = 130  # 128 + SIGINT, as shells report it.

_log = logging.getLogger(__name__)


class Arguments(NamedTuple):
    """A parsed command line."""

    config: Config
    output: Output
    sweep: Sweep
    paths: list[str]  # The positional arguments after the command.
    start_time: float  # time.monotonic() at the start of the command.

    @property
    def path(self) -> str | None:
        return self.paths[0] if self.paths else None


class CommandResult(NamedTuple):
    """A command's result, as text and as the fields of --json."""

    text: str
    fields: dict[str, Any]
    exit_status: int = 0


def run_train(args: Arguments) -> CommandResult:
    """Trains or resumes a run, with progress on standard error."""
    from tfdqn.cli.play_command import format_play_command
    from tfdqn.cli.progress import ConsoleProgress
    from tfdqn.training.callbacks import Callback
    from tfdqn.training.result import format_result
    from tfdqn.training.train import train

    callbacks: list[Callback] = [ConsoleProgress()]
    if args.config.render:
        from tfdqn.rendering.live_view import LiveView

        callbacks.append(LiveView())
    result = train(args.config, callbacks=callbacks, start_time=args.start_time)
    lines = [format_result(result)]
    fields = dataclasses.asdict(result)
    if args.config.profile:
        total_seconds = sum(result.profile.values()) or 1.0
        for label, seconds in sorted(result.profile.items(), key=lambda item: -item[1]):
            lines.append(f"{seconds:9.2f} s {seconds / total_seconds:6.1%}  {label}")
    else:
        del fields["profile"]
    if result.stop_reason in ("time", "interrupted"):
        without = ", without --overwrite," if args.config.overwrite else ""
        _log.info("Saved a checkpoint. Run the same command%s to resume.", without)
    else:
        _log.info("To play the policy: %s", format_play_command(result.run_dir, args.config.given))
    exit_status = INTERRUPTED_EXIT_STATUS if result.stop_reason == "interrupted" else 0
    return CommandResult("\n".join(lines), fields, exit_status)


def run_play(args: Arguments) -> CommandResult:
    """Plays episodes with a checkpoint's policy and reports their scores."""
    from tfdqn.api.commands import play

    result = play(args.path, **args.config.given)
    if not result.episodes:
        no_scores: dict[str, Any] = {"scores": [], "mean": None, "stderr": None}
        return CommandResult("The window was closed before an episode ended.", no_scores)
    episodes = result.episodes
    lines = [
        f"Episode {number}: {episode.score:g} in {episode.length:,} steps ({episode.successes} "
        f"positive and {episode.failures} negative rewards)"
        + (", truncated" if episode.truncated else "")
        for number, episode in enumerate(episodes, start=1)
    ]
    limits = "max_episode_steps or stall_steps"
    score = format_score(result.mean, result.stderr, len(episodes), result.truncated_count, limits)
    fields = {
        "scores": result.scores,
        "mean": result.mean,
        "stderr": result.stderr,
        "cut": result.truncated_count,
        "lengths": [episode.length for episode in episodes],
        "successes": sum(episode.successes for episode in episodes),
        "failures": sum(episode.failures for episode in episodes),
    }
    return CommandResult("\n".join([*lines, f"Mean: {score}"]), fields)


def run_export(args: Arguments) -> CommandResult:
    """Exports a policy and reports the paths of the model and its description."""
    from tfdqn.api.commands import export

    model, description = export(
        args.config if args.path is None else args.path,
        args.output.output,
        format=args.output.format,
        checkpoint=args.config.checkpoint,
        overwrite=args.config.overwrite,
    )
    return CommandResult(f"{model}\n{description}", {"model": model, "description": description})


def run_report(args: Arguments) -> CommandResult:
    """Writes the HTML report and the plots of one or more runs."""
    from tfdqn.api.commands import report

    page, plots = report(
        args.paths or args.config,
        args.output.output,
        plots=args.output.plots,
        overwrite=args.config.overwrite,
    )
    return CommandResult(str(page), {"report": page, "plots": plots})


def run_sweep(args: Arguments) -> CommandResult:
    """Runs a sweep. The exit status is 1 if any trial failed."""
    from tfdqn.sweep import driver

    summary = driver.run_sweep(args.config, args.sweep)
    return CommandResult(
        summary.format_text(), summary.get_json_fields(), int(bool(summary.failures))
    )


class Command(NamedTuple):
    """A subcommand: its handler, its help text and the arguments that it accepts."""

    handler: Callable[[Arguments], CommandResult]
    usage: str
    description: str
    flags: list[str]  # Listed by its --help. Stored settings are accepted even if not listed.
    max_path_count: float = 0


_COMMON_FLAGS = ["game", "tag", "ckpt_dir", "json", "overwrite"]
_PLAY_ONLY_FLAGS = ["checkpoint", "pretrained", "fps", "video", "saliency", "trajectories"]
_TRAIN_FLAGS = [name for name in SETTINGS if name not in _PLAY_ONLY_FLAGS]
_PLAY_FLAGS = [
    *_COMMON_FLAGS,
    *_PLAY_ONLY_FLAGS,
    *("episodes", "render", "eval_eps", "stall_steps", "seed", "threads", "wrappers"),
    *("env_workers", "env_timeout", "ray_address"),
    *(name for name, setting in SETTINGS.items() if setting.is_play_override),
]
# A sweep retries and extends its trials, so --overwrite would discard their progress.
_TRIAL_FLAGS = [name for name in _TRAIN_FLAGS if name not in ("render", "profile", "overwrite")]
COMMANDS = {
    "train": Command(run_train, "[train]", "Train an agent, or resume its run.", _TRAIN_FLAGS),
    "play": Command(run_play, "play [RUN]", "Play episodes from a checkpoint.", _PLAY_FLAGS, 1),
    "export": Command(
        run_export,
        "export [RUN]",
        "Export the policy for use without tfdqn.",
        [*_COMMON_FLAGS, "checkpoint", "format", "output"],
        1,
    ),
    "report": Command(
        run_report,
        "report [RUN...]",
        "Write an HTML report and plots of runs.",
        [*_COMMON_FLAGS, "plots", "output"],
        math.inf,
    ),
    "sweep": Command(
        run_sweep,
        "sweep",
        "Train on many environments, seeds and settings with Ray.",
        [*SWEEP_SETTINGS, *_TRIAL_FLAGS],
    ),
}


def dispatch(argv: Sequence[str], start_time: float) -> tuple[str, int]:
    """Runs the command in `argv`, and returns the text for standard output and the exit status."""
    if "--version" in argv:
        return f"tfdqn {__version__}", 0
    if not {"-h", "-help", "--help", "--helpfull", "--helpshort"}.isdisjoint(argv):
        return _format_help(next((arg for arg in argv if arg in COMMANDS), "")), 0
    given, positional = flag_files.parse_args(argv, ALL_SETTINGS)
    name, *paths = positional or ["train"]
    _check_arguments(name, paths, given)

    def select_values(settings: Mapping[str, Setting]) -> dict[str, Any]:
        return {flag: value for flag, value in given.items() if flag in settings}

    config = Config(**select_values(SETTINGS))
    output, sweep = Output(**select_values(OUTPUT_SETTINGS)), Sweep(**select_values(SWEEP_SETTINGS))
    result = COMMANDS[name].handler(Arguments(config, output, sweep, paths, start_time))
    text = json.dumps(result.fields, default=str) if config.json else result.text
    return text, result.exit_status


def _check_arguments(name: str, paths: Sequence[str], given: Mapping[str, Any]) -> None:
    """Raises TfdqnError unless `name` is a command that accepts `paths` and the `given` flags."""
    if name not in COMMANDS:
        hint = format_suggestion(name, COMMANDS) or f" The commands are {', '.join(COMMANDS)}."
        raise TfdqnError(f"Unknown command {name!r}.{hint}")
    command = COMMANDS[name]
    if len(paths) > command.max_path_count:
        raise TfdqnError(f"{name} does not take {paths[-1]!r}. Flags are written --name=value.")
    for flag in given:
        # Every command accepts stored settings, so that it accepts a run's flags.cfg.
        if flag not in command.flags and ALL_SETTINGS[flag].scope is Scope.ONCE:
            owners = ", ".join(other for other in COMMANDS if flag in COMMANDS[other].flags)
            raise TfdqnError(f"--{flag} is a flag of {owners}, not of {name}.")


def _format_help(name: str) -> str:
    """Returns the help of the command `name`, or the general help if `name` is empty."""
    lines = ["A fast, exactly resumable Deep Q-Network trainer.", ""] if not name else []
    for command in [COMMANDS[name]] if name else COMMANDS.values():
        lines.append(f"  tfdqn {command.usage:16} {command.description}")
    lines += [
        "",
        "Settings come from the defaults, then --preset=NAME, then --flagfile=FILE, then flags.",
        "A step is one action in one environment. `tfdqn COMMAND --help` lists a command's flags.",
        f"Presets: {', '.join(flag_files.get_preset_names())}.",
    ]
    listed_flags = COMMANDS[name].flags if name else SETTINGS
    settings = [setting for flag, setting in ALL_SETTINGS.items() if flag in listed_flags]
    return "\n".join([*lines, format_settings(settings)])
