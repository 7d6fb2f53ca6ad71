"""Settings of the export, report and sweep commands."""

import dataclasses

from tfdqn.config.settings import Scope, collect_settings, group

_output = group("Export and report", Scope.ONCE)
_sweep = group("Sweep", Scope.ONCE)


@dataclasses.dataclass(frozen=True)
class Output:
    """Settings of the export and report commands."""

    # fmt: off
    format: str = _output("keras", "The exported model's format.",
        choices=("keras", "savedmodel", "litert", "onnx"))
    plots: str = _output("png", "The format of the plots written beside a report.",
        choices=("png", "svg"))
    output: str = _output("", "The output path; by default, in the run directory.")
    # fmt: on


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Settings of the sweep command."""

    # fmt: off
    games: tuple[str, ...] = _sweep((), "Values of --game, or the suites atari5, atari100k and "
        "atari57; by default, --game.")
    seeds: tuple[int, ...] = _sweep((), "Seeds; by default, --seed.", minimum=0)
    presets: tuple[str, ...] = _sweep((), "Presets, where `default` means no preset; by default, "
        "--preset.")
    grid: str = _sweep("", "Values to combine, as in 'lr=1e-3,1e-4 n_step=1,5'. Separate values "
        "that contain commas with a slash: 'hidden_units=64,64/256'.")
    search: str = _sweep("", "Ranges to search with Optuna, as in 'lr=1e-4:1e-2:log n_step=1:10 "
        "dueling=true,false'.")
    trials: int = _sweep(20, "Number of configurations that a search samples.", minimum=1)
    early_stopping: bool = _sweep(True, "Prune a search's low-scoring trials.")
    confirm_seeds: int = _sweep(3, "Number of new seeds on which a search's best configuration "
        "is retrained.", minimum=1)
    final_episodes: int = _sweep(30, "Episodes that evaluate each trial's final weights.",
        minimum=1)
    storage_path: str = _sweep("", "A URI such as s3://bucket/path, for a cluster whose nodes do "
        "not share --ckpt_dir.")
    gpus: float = _sweep(0.0, "GPUs per trial; may be a fraction.", minimum=0)
    memory_gb: float = _sweep(0.0, "Memory reserved per trial; 0 estimates it.", minimum=0)
    # fmt: on


OUTPUT_SETTINGS = collect_settings(Output)
SWEEP_SETTINGS = collect_settings(Sweep)
