"""Every setting of a run, declared once, in the section of the component that reads it.

A step is one action in one environment, summed over environments. A frame is one emulator frame.
An update is one gradient step. docs/defaults.md gives the reasons for the defaults.
"""

import dataclasses

from tfdqn.common.specs import ArraySpec
from tfdqn.config.settings import Scope, group

_run = group("Run", Scope.FREE)
_env = group("Environment", Scope.FIXED)
_replay = group("Replay", Scope.FIXED)
_dataset = group("Recorded data", Scope.FIXED)
_learning = group("Learning", Scope.FIXED)
_network = group("Network", Scope.FIXED)
_optimizer = group("Optimizer", Scope.FIXED)
_exploration = group("Exploration", Scope.FIXED)
_evaluation = group("Evaluation", Scope.FREE)
_play = group("Play", Scope.ONCE)


# fmt: off
@dataclasses.dataclass(frozen=True)
class CommonConfig:
    """The settings that several components read. Every section includes them."""

    game: str = _run("pong", "An Atari ROM name, or any Gymnasium id (also module:Id).")
    seed: int = _run(0, "The seed of every random generator.", minimum=0, scope=Scope.FIXED)
    threads: int = _run(0, "CPU threads; 0 uses every core available to the process.", minimum=0,
        maximum=1024)
    num_envs: int = _env(16, "Training environments that step together.", minimum=1, maximum=4096)
    history_length: int = _env(4, "Observations stacked into a state.", minimum=1, maximum=64,
        vector_default=1, recurrent_default=2)
    history_fill: str = _env("first", "The padding of the frame stack at an episode's start.",
        choices=("first", "zeros"))
    observation_scale: tuple[float, ...] = _env((), "With input_scaling=fixed, a divisor for each "
        "feature of a vector observation.", positive=True)
    discount: float = _learning(0.99, "Discount factor per step.", minimum=0, maximum=1)
    recurrent_units: int = _network(0, "Units of a GRU core, trained on sequences; 0 is off. "
        "With images it changes only the defaults of batch_size (8) and update_freq (64).",
        minimum=0, maximum=8192)


@dataclasses.dataclass(frozen=True)
class RunConfig(CommonConfig):
    """The run directory, limits, checkpoints and logs."""

    preset: str = _run("", "A named set of flags, such as nature or rainbow.")
    tag: str = _run("", "A suffix for the run directory: <ckpt_dir>/<game>-<tag>.")
    ckpt_dir: str = _run("checkpoints", "The parent directory of runs.")
    train_steps: int = _run(1_000_000, "Stop after this many steps.", minimum=1,
        gym_default=500_000)
    train_episodes: int = _run(0, "Stop after this many episodes instead; 0 is off.", minimum=0)
    max_minutes: float = _run(0.0, "Stop this long after the command started; 0 is off.", minimum=0)
    checkpoint_steps: int = _run(0, "Checkpoint interval in steps; 0 is off.", minimum=0)
    checkpoint_seconds: float = _run(45.0, "Checkpoint interval in seconds; 0 is off.", minimum=0)
    keep_evaluated: bool = _run(False, "Keep the weights of every evaluation.")
    init_from: str = _run("", "Initialize a new run with the best weights of this run.",
        scope=Scope.FIXED)
    overwrite: bool = _run(False, "Replace the existing run, or an output file that tfdqn did not "
        "write.", scope=Scope.ONCE)
    allow_env_change: bool = _run(False, "Resume although the environment's behavior has changed.",
        scope=Scope.ONCE)
    log_steps: int = _run(1000, "Logging interval of loss, Q and speed, in steps.", minimum=1)
    profile: bool = _run(False, "Print the time spent in each activity.", scope=Scope.ONCE)
    json: bool = _run(False, "Print the results as one JSON object.", scope=Scope.ONCE)


@dataclasses.dataclass(frozen=True)
class EnvConfig(CommonConfig):
    """Environment construction, preprocessing and reward shaping."""

    env_kwargs: dict = _env({}, "Keyword arguments for gymnasium.make.", is_play_override=True)
    wrappers: tuple[str, ...] = _env((), "Gymnasium wrappers, innermost first, each as module:Name "
        "or module:Name(key=value).")
    observation_type: str = _env("auto", "Encode arrays as images or as feature vectors; auto "
        "infers it from dtype, bounds and shape.", choices=("auto", "image", "vector"))
    observation_keys: tuple[str, ...] = _env((), "Use only these keys of a Dict observation.")
    action_mask: str = _env("auto", "Use the environment's action mask: auto if it has one and "
        "replay is built in; on requires one.", choices=("auto", "on", "off"))
    actions: tuple[int, ...] = _env((), "Use only these actions (on Atari, ALE's numbers).")
    max_episode_steps: int = _env(0, "Truncate episodes at this length; 0 is 108,000 frames on "
        "Atari, elsewhere the environment's own limit.", minimum=0, is_play_override=True)
    fallback_episode_steps: int = _env(27_000, "The episode limit of an environment that declares "
        "none.", minimum=1, is_play_override=True)
    clip_rewards: bool = _env(True, "Clip training rewards to [-1, 1].", gym_default=False)
    reward_penalty: tuple[float, ...] = _env((), "Subtract from the training reward these weights "
        "times each |feature / observation_scale| of the next observation.")
    frame_skip: int = _env(4, "Frames per action; the last two are max-pooled.", minimum=1,
        maximum=100, gym_default=1, is_atari_only=True, is_play_override=True)
    random_starts: int = _env(30, "Start episodes with 1 to this many no-op frames.", minimum=0,
        maximum=10_000, gym_default=0, is_atari_only=True, is_play_override=True)
    random_start_actions: bool = _env(False, "Start with exactly random_starts random actions "
        "instead.", gym_default=False, is_atari_only=True, is_play_override=True)
    sticky_actions: float = _env(0.0, "Probability that a frame repeats the previous action.",
        minimum=0, maximum=1, gym_default=0.0, is_atari_only=True, is_play_override=True)
    terminal_on_life_loss: bool = _env(True, "Treat a lost life as terminal in training targets.",
        gym_default=False, is_atari_only=True)
    full_action_space: bool = _env(False, "Use all 18 actions, not the game's minimal set.",
        gym_default=False, is_atari_only=True)
    mode: int = _env(-1, "The game's mode; -1 is its default.", minimum=-1, gym_default=-1,
        is_atari_only=True, is_play_override=True)
    difficulty: int = _env(-1, "The game's difficulty; -1 is its default.", minimum=-1,
        gym_default=-1, is_atari_only=True, is_play_override=True)


@dataclasses.dataclass(frozen=True)
class WorkerConfig(CommonConfig):
    """Where environments run. These settings affect only the speed."""

    env_workers: int = _run(-1, "Processes that step environments; 0 is in process, and -1 chooses "
        "from the step time and the cores.", minimum=-1, maximum=4096)
    env_timeout: float = _run(600.0, "Stop if a worker needs more seconds than this for one step "
        "or reset.", positive=True, maximum=86_400)
    ray_address: str = _run("", "A Ray cluster's address. train and play run their environments "
        "on it, and sweep its trials; by default sweep starts a local one.", scope=Scope.ONCE)


@dataclasses.dataclass(frozen=True)
class ReplayConfig(CommonConfig):
    """Replay storage and sampling."""

    batch_size: int = _replay(64, "Transitions per update; with recurrent_units, sequences.",
        minimum=1, maximum=65_536, vector_default=128, grid_default=64, recurrent_default=4,
        downsampled_default=128)
    replay_size: int = _replay(40_000, "Replay capacity in steps.", minimum=2,
        vector_default=100_000)
    replay_growth: float = _replay(0.08, "Grow the capacity to this fraction of the steps so far, "
        "up to 1,000,000. The default is 0 if replay_size is given.", minimum=0, maximum=1,
        vector_default=0.0, downsampled_default=0.25)
    compress_replay: bool = _replay(True, "Store images with lossless compression.")
    n_step: int = _replay(5, "Rewards summed before bootstrapping.", minimum=1, maximum=100,
        vector_default=1, grid_default=5, recurrent_default=3)
    priority_exponent: float = _replay(0.6, "Sample in proportion to |error| to this power; 0 is "
        "uniform.", minimum=0, maximum=2, vector_default=0.0, grid_default=0.6)
    importance_exponent: float = _replay(0.4, "Exponent of the importance sampling weights.",
        minimum=0, maximum=1)
    importance_anneal_steps: int = _replay(0, "Anneal that exponent to 1 over this many steps; 0 "
        "is off.", minimum=0)
    sequence_length: int = _replay(128, "With recurrent_units, transitions per sequence.",
        minimum=1, maximum=10_000)
    burn_in_steps: int = _replay(8, "With recurrent_units, steps before each sequence that only "
        "refresh the stored recurrent state.", minimum=0, maximum=10_000)

    def is_compressed(self, entry: ArraySpec) -> bool:
        """Returns whether replay compresses the frames of `entry`."""
        return self.compress_replay and entry.kind == "image"

    @property
    def window_steps(self) -> int:
        """The consecutive steps that one sample covers."""
        sequence_steps = self.burn_in_steps + self.sequence_length - 1
        return self.n_step + (sequence_steps if self.recurrent_units else 0)


@dataclasses.dataclass(frozen=True)
class DatasetConfig(ReplayConfig):
    """Learning from recorded episodes."""

    dataset: str = _dataset("", "An .npz file of --trajectories, or a Minari dataset's directory. "
        "A resume may give its new location.", scope=Scope.FREE)
    offline: bool = _dataset(False, "Learn only from --dataset, and use the environment only for "
        "evaluation.")
    cql_weight: float = _dataset(1.0, "Weight of the conservative Q-learning term on recorded "
        "transitions; 0 is off.", minimum=0)
    demonstration_fraction: float = _dataset(0.25, "Without --offline, the fraction of each batch "
        "that comes from --dataset.", positive=True, maximum=1)

    @property
    def dataset_batch_size(self) -> int:
        """The rows of each batch that come from the dataset. An online run keeps at least one."""
        if not self.dataset or self.offline:
            return self.batch_size * self.offline
        row_count = round(self.demonstration_fraction * self.batch_size)
        return min(max(row_count, 1), self.batch_size - 1)


@dataclasses.dataclass(frozen=True)
class LearnerConfig(CommonConfig):
    """The update schedule, the target network, weight averaging and augmentation."""

    replay_start_size: int = _learning(4000, "Steps before the first update.", minimum=0,
        vector_default=2000)
    update_freq: float = _learning(8.0, "Steps per update; may be below 1.", minimum=0.001,
        vector_default=2.0, grid_default=16.0, recurrent_default=8.0, downsampled_default=32.0)
    target_update_steps: int = _learning(400, "Target network sync interval in steps.", minimum=1,
        vector_default=100, grid_default=400, recurrent_default=200)
    target_update_episodes: int = _learning(0, "Sync interval in episodes instead; 0 is off.",
        minimum=0)
    target_tau: float = _learning(1.0, "Polyak coefficient of a sync; 1 copies the weights.",
        positive=True, maximum=1)
    average_steps: int = _learning(2000, "Evaluate and save an exponential moving average of the "
        "weights over about this many steps; 0 is off.", minimum=0)
    lagged_acting: bool = _learning(False, "Act with the weights from before the updates in "
        "progress, so that acting does not wait for them.", downsampled_default=True)
    random_shift: int = _learning(2, "Shift sampled images by up to this many pixels (DrQ), "
        "rounded up to a multiple of downsample.", minimum=0, maximum=42, gym_default=0)
    shift_delay_steps: int = _learning(125_000, "Steps of learning without shifts. The probability "
        "of a shift then rises to 1 over as many steps.", minimum=0, downsampled_default=0)
    shift_next_states: bool = _learning(False, "Also shift the states that targets bootstrap from.")


@dataclasses.dataclass(frozen=True)
class LossConfig(CommonConfig):
    """Targets and the loss."""

    double_q: bool = _learning(False, "Select the next action with the online network.",
        vector_default=True, grid_default=False)
    clip_delta: float = _learning(1.0, "The Huber loss's delta, at which its gradient is clipped; "
        "0 is the squared error, or the absolute error for quantiles.", minimum=0,
        vector_default=0.0)
    accumulator: str = _learning("mean", "The reduction over a batch's losses.",
        choices=("mean", "sum"))
    munchausen: float = _learning(0.9, "Weight of the Munchausen log-policy bonus; 0 is off.",
        minimum=0, maximum=1, vector_default=0.0, grid_default=0.9)
    munchausen_temperature: float = _learning(0.03, "Temperature of that policy.", positive=True,
        grid_default=0.001)
    munchausen_network: str = _learning("online", "The network whose policy gives the bonus. The "
        "paper uses the target, at the cost of a forward pass.", choices=("online", "target"))
    loss_kwargs: dict = _learning({}, "Hyperparameters of a custom loss, stored with the run.")


@dataclasses.dataclass(frozen=True)
class NetworkConfig(CommonConfig):
    """The Q-network's inputs, layers and outputs."""

    input_scaling: str = _network("running", "Normalize by statistics that vector features update "
        "throughout training (running) or take from the warm-up, as images do; fixed divides bytes "
        "by 255 and features by observation_scale.", choices=("running", "warmup", "fixed"))
    still_weight: float = _network(0.25, "Input weight of what is constant across the frame stack, "
        "against 1 for what changes.", minimum=0, maximum=1, vector_default=1.0,
        recurrent_default=0.1)
    downsample: int = _network(1, "Average images over blocks of this many pixels per side. Atari "
        "defaults to 1 too with conv_layers, recurrent_units, dataset or a custom network.",
        minimum=1, maximum=16, atari_default=2)
    conv_layers: tuple[str, ...] = _network(("16x8s4", "32x4s2", "48x3s1p"), "Convolutions, each "
        "FILTERSxSIZEsSTRIDE, with p for padding. Images under 36 pixels default to "
        "16x3s1p,32x3s2p and no pooling.", grid_default=("32x3s1p",),
        downsampled_default=("16x4s2", "32x4s2", "48x3s1p"))
    pooling: int = _network(3, "Max-pool the last convolution over windows of this size, and "
        "globally; 0 is off.", minimum=0, maximum=1000)
    hidden_units: tuple[int, ...] = _network((256,), "Widths of the dense layers.", minimum=1,
        maximum=16_384, vector_default=(128, 128), grid_default=(128,), recurrent_default=(64, 64))
    layer_norm: bool = _network(True, "Apply layer normalization after each dense layer.")
    dueling: bool = _network(True, "Predict a state value and advantages.")
    split_streams: bool = _network(False, "Give each dueling stream its own dense layers.")
    noisy: float = _network(0.0, "Initial noise scale of noisy dense layers; 0 is off.", minimum=0)
    initializer: str = _network("he", "He uniform with a small output layer, uniform within "
        "1/sqrt(fan-in) (DeepMind), or Glorot uniform (Dopamine).",
        choices=("he", "fan_in", "glorot"))
    values: str = _network("scalar", "The network's output: Q, or the return distribution of C51, "
        "QR-DQN or IQN.", choices=("scalar", "categorical", "quantile", "implicit"),
        downsampled_default="quantile")
    atoms: int = _network(51, "Atoms or quantiles of a distribution. Categorical and implicit "
        "values always default to 51.", minimum=2, maximum=1000, downsampled_default=16)
    v_min: float = _network(-10.0, "The lowest categorical atom.", gym_default=-200.0)
    v_max: float = _network(10.0, "The highest categorical atom.", gym_default=200.0)
    precision: str = _optimizer("auto", "The networks' compute dtype; auto is bfloat16 for images "
        "on CPUs that support it natively.", choices=("auto", "float32", "bfloat16"))

    def get_downsample_factor(self, entry: ArraySpec) -> int:
        """Returns the side of the pixel blocks that are averaged in `entry`."""
        return self.downsample if entry.kind == "image" else 1


@dataclasses.dataclass(frozen=True)
class OptimizerConfig(CommonConfig):
    """The optimizer and its learning rate schedule."""

    optimizer: str = _optimizer("rmsprop", "The optimizer. preconditioned_rmsprop is RMSprop in "
        "the eigenbasis of each kernel's gradients (SOAP).",
        choices=("rmsprop", "preconditioned_rmsprop", "centered_rmsprop", "adam"),
        downsampled_default="preconditioned_rmsprop")
    lr: float = _optimizer(1e-4, "Learning rate.", positive=True, vector_default=5e-4,
        grid_default=2e-4, recurrent_default=1e-3, downsampled_default=4e-4)
    lr_anneal: int = _optimizer(2000, "Multiply the learning rate by 0.96 at this interval in "
        "updates; 0 is off.", minimum=0, vector_default=0, grid_default=1000, recurrent_default=400,
        downsampled_default=500)
    lr_floor: float = _optimizer(0.2, "Annealing stops at this fraction of lr.", minimum=0,
        maximum=1)
    decay_rate: float = _optimizer(0.99, "RMSprop's decay of squared gradients (rho).", minimum=0,
        maximum=0.999999)
    momentum: float = _optimizer(0.9, "RMSprop's momentum; 0.9 makes steps up to 10 times larger.",
        minimum=0, maximum=0.999999, vector_default=0.0, grid_default=0.9, recurrent_default=0.0)
    optimizer_epsilon: float = _optimizer(1e-12, "Added inside RMSprop's square root, and outside "
        "Adam's.", positive=True, vector_default=1e-8, grid_default=1e-12)
    max_grad_norm: float = _optimizer(0.0, "Clip the global gradient norm; 0 is off.", minimum=0)


@dataclasses.dataclass(frozen=True)
class ExplorationConfig(CommonConfig):
    """Action selection during training."""

    exploration: str = _exploration("held", "Epsilon-greedy, epsilon-greedy with random actions "
        "repeated for random durations, or softmax.", choices=("epsilon", "held", "boltzmann"),
        grid_default="epsilon", recurrent_default="epsilon")
    random_steps: int = _exploration(4000, "Initial steps with uniformly random actions, before "
        "the decay starts.", minimum=0, vector_default=0)
    init_eps: float = _exploration(1.0, "Initial epsilon.", minimum=0, maximum=1)
    final_eps: float = _exploration(0.001, "Epsilon after the decay.", minimum=0, maximum=1,
        vector_default=0.01, grid_default=0.02)
    eps_decay_steps: int = _exploration(26_000, "Duration of the decay of epsilon or the "
        "temperature, in steps.", minimum=0, grid_default=50_000)
    greedy_temperature: float = _exploration(0.0, "With epsilon and held, sample non-random "
        "actions from a softmax at this temperature; 0 is the argmax.", minimum=0)
    init_temperature: float = _exploration(2.0, "Initial softmax temperature.", positive=True)
    final_temperature: float = _exploration(0.01, "Temperature after the decay.", positive=True)


@dataclasses.dataclass(frozen=True)
class EvaluationConfig(CommonConfig):
    """Evaluation episodes, model selection and the success criterion."""

    success_threshold: float | None = _run(None, "Stop when the score is confirmed to reach this.")
    judge: str = _run("evaluation", "The score for the best checkpoint and the threshold: "
        "confirmed evaluations, the mean of the last 100 training episodes, or their exponential "
        "moving average (0.9 old + 0.1 new).", choices=("evaluation", "mean_100", "running_score"),
        scope=Scope.FIXED)
    eval_steps: int = _evaluation(25_000, "Evaluation interval in steps; 0 is off.", minimum=0,
        gym_default=10_000)
    max_eval_ratio: float = _evaluation(0.08, "Skip evaluations that would exceed this many steps "
        "per training step, and scale the best checkpoint's confirmation by it; 0 is off, and the "
        "default if an interval is given.", minimum=0, gym_default=1.0)
    near_threshold_eval_steps: int = _evaluation(10_000, "Also evaluate at this interval, while "
        "the median of the last 5 episodes reaches success_threshold; 0 is off.",
        minimum=0, gym_default=0)
    eval_every_episodes: int = _evaluation(0, "Evaluation interval in episodes instead; 0 is off.",
        minimum=0)
    eval_episodes: int = _evaluation(3, "Episodes per evaluation, before any confirmation.",
        minimum=1, maximum=100_000, gym_default=20)
    eval_eps: float = _evaluation(0.001, "Epsilon in evaluation and play.", minimum=0, maximum=1,
        gym_default=0.0)
    stall_steps: int = _evaluation(3000, "Truncate an evaluation or play episode after this many "
        "steps without a reward; 0 is off.", minimum=0, gym_default=0)
    video_steps: int = _evaluation(100_000, "Interval in steps of Atari evaluation clips in "
        "TensorBoard; 0 is off.", minimum=0)

    @property
    def has_evaluation(self) -> bool:
        return bool(self.eval_steps or self.eval_every_episodes)


@dataclasses.dataclass(frozen=True)
class PlayConfig(CommonConfig):
    """The play command."""

    episodes: int = _play(10, "Episodes to play.", minimum=1, maximum=1_000_000, scope=Scope.FREE)
    checkpoint: str = _play("best", "best, latest, or the path of a checkpoint directory.")
    pretrained: bool = _play(False, "Use the bundled policy for --game instead of a run.")
    render: bool = _play(False, "Show the environment in a window (also with train).")
    fps: float = _play(0.0, "Steps shown per second; 0 is the environment's own rate.", minimum=0,
        maximum=1000)
    video: str = _play("", "Write a video: FILE.mp4 or FILE.gif.")
    saliency: bool = _play(False, "Highlight the pixels with the largest gradient of Q.")
    trajectories: str = _play("", "Write every step to FILE.npz, or to a Minari dataset "
        "DIRECTORY/NAME-v0.")
# fmt: on
