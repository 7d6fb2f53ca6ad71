"""Suggests the intended setting for a misspelled name, or for another library's name."""

import difflib
from collections.abc import Collection

# Names in Stable-Baselines3, CleanRL, Dopamine, RLlib, Tianshou, dqn_zoo and Kaixhin/Rainbow.
_EQUIVALENT_NAMES = {
    "game": "env env_id env_name environment environment_name game_name task rom",
    "tag": "exp_name run_name experiment_name name id tb_log_name",
    "ckpt_dir": "log_dir tensorboard_log base_dir checkpoint_dir save_path save_dir output_dir "
    "local_dir log_folder",
    "train_steps": "total_timesteps timesteps n_timesteps num_timesteps training_steps total_steps "
    "steps num_steps max_steps t_max timesteps_total num_train_frames",
    "success_threshold": "reward_threshold stop_reward",
    "checkpoint_steps": "save_freq checkpoint_freq checkpoint_frequency checkpoint_interval "
    "save_interval",
    "init_from": "resume_path load_path trained_agent",
    "log_steps": "log_interval log_every_n",
    "threads": "num_threads num_cpus",
    "num_envs": "n_envs training_num num_train_envs num_envs_per_env_runner num_envs_per_worker",
    "env_workers": "num_workers num_env_runners num_rollout_workers",
    "env_kwargs": "env_config",
    "wrappers": "env_wrapper wrapper_class",
    "history_length": "frame_stack frames_stack stack_size n_stack stack_num num_stacked_frames",
    "frame_skip": "action_repeat num_action_repeats",
    "random_starts": "noop_max max_noops",
    "sticky_actions": "repeat_action_probability action_repeat_probability",
    "terminal_on_life_loss": "episode_life episodic_life",
    "clip_rewards": "reward_clip reward_clipping max_abs_reward",
    "max_episode_steps": "max_steps_per_episode max_episode_length horizon time_limit",
    "discount": "gamma discount_factor additional_discount",
    "batch_size": "train_batch_size train_batch_size_per_learner minibatch_size",
    "update_freq": "train_freq train_frequency update_period learn_period replay_frequency "
    "gradient_steps update_per_step training_intensity replay_ratio",
    "target_update_steps": "target_update_interval target_network_frequency target_update_period "
    "target_network_update_freq target_network_update_period target_update_freq target_update",
    "target_tau": "tau polyak",
    "replay_size": "buffer_size replay_capacity capacity memory_capacity memory_size "
    "replay_buffer_size replay_buffer_config",
    "replay_start_size": "learning_starts min_replay_history learn_start start_timesteps "
    "num_steps_sampled_before_learning_starts warmup_steps",
    "compress_replay": "optimize_memory_usage compress_observations compress_state",
    "n_step": "n_steps update_horizon estimation_step multi_step n_step_return_horizon",
    "double_q": "double_dqn is_double double",
    "priority_exponent": "alpha prioritized_replay prioritized_replay_alpha replay_scheme",
    "importance_exponent": "beta prioritized_replay_beta priority_weight",
    "importance_anneal_steps": "beta_anneal_step",
    "clip_delta": "huber_delta huber_param kappa clip_loss_grad td_error_loss_fn",
    "values": "distributional",
    "atoms": "num_atoms n_atoms n_quantiles num_quantiles",
    "random_shift": "data_augmentation",
    "conv_layers": "conv_filters",
    "hidden_units": "net_arch policy_kwargs hidden_sizes hidden_size hiddens fcnet_hiddens",
    "noisy": "noisy_std sigma0 noisy_weight_init",
    "lr": "learning_rate",
    "lr_anneal": "lr_schedule anneal_lr lr_decay",
    "decay_rate": "decay rho",
    "optimizer_epsilon": "adam_eps adam_epsilon",
    "max_grad_norm": "grad_clip norm_clip max_global_grad_norm",
    "init_eps": "exploration_initial_eps start_e initial_epsilon eps_start epsilon_start "
    "eps_train exploration_epsilon_begin_value",
    "final_eps": "exploration_final_eps end_e final_epsilon eps_end epsilon_end epsilon_train "
    "eps_train_final exploration_epsilon_end_value epsilon",
    "eps_decay_steps": "exploration_fraction epsilon_decay_period epsilon_timesteps epsilon_decay",
    "eval_steps": "eval_freq eval_frequency eval_interval evaluation_interval",
    "eval_episodes": "n_eval_episodes num_eval_episodes evaluation_episodes evaluation_duration "
    "episode_per_test test_num",
    "eval_eps": "epsilon_eval eps_test eval_exploration_epsilon",
    "video": "capture_video",
}


def suggest_setting(name: str, settings: Collection[str], prefix: str = "") -> str:
    """Returns ' Did you mean ...?' for the unknown setting `name`, or '' if nothing is similar.

    Args:
        name: The unknown name. A gin scope, as in `DQNAgent.gamma`, is ignored.
        settings: The valid names.
        prefix: Text to put before each suggested name, such as `--`.
    """
    candidates = {
        _normalize_name(alias): setting
        for setting, aliases in _EQUIVALENT_NAMES.items()
        if setting in settings
        for alias in aliases.split()
    } | {_normalize_name(setting): setting for setting in settings}
    key = _normalize_name(name.rpartition(".")[2])
    # Less similar names are listed only if there is no exact match and no evident typo.
    matches = (
        ([key] if key in candidates else [])
        or difflib.get_close_matches(key, candidates, cutoff=0.9)
        or difflib.get_close_matches(key, candidates, cutoff=0.65)
    )
    names = dict.fromkeys(prefix + candidates[match] for match in matches)
    return f" Did you mean {' or '.join(names)}?" if names else ""


def _normalize_name(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
