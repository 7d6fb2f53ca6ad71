"""Inserts known DQN bugs into a copy of the source, and requires a test to fail for each.

python -m scripts.mutation_check [NAME ...]
"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import hypothesis
import pytest

ROOT = Path(__file__).parents[1]


class Mutation(NamedTuple):
    """A bug, and the test that must detect it."""

    path: str  # Relative to tfdqn/.
    original: str  # Occurs exactly once in that file.
    mutated: str
    test: str  # A pytest node id, relative to tests/.


_REPLAY_TEST = "replay/test_buffer.py::TestSmallReplay::test_samples_match_reference"
_TARGET_TEST = "agent/test_dqn_loss.py::test_target_is_value_of_best_legal_action"
_EPSILON_TEST = "agent/test_exploration.py::test_epsilon_decays_linearly_after_random_steps"
_RECURRENT_TEST = "training/test_collector.py::test_learner_reproduces_recurrent_q_values_of_actor"

MUTATIONS = {
    "target_uses_action_index": Mutation(
        "agent/dqn_loss.py",
        "losses.average_over_actions(target.t.q, policy_t)",
        "tf.cast(tf.argmax(target.t.q, axis=1), tf.float32)",
        _TARGET_TEST,
    ),
    "target_ignores_mask": Mutation(
        "agent/dqn_loss.py", ".t.q, batch.mask_t)", ".t.q, None)", _TARGET_TEST
    ),
    "target_uses_previous_mask": Mutation(
        "agent/batch_views.py",
        "= states[time][ACTION_MASK]",
        '= states["tm1"][ACTION_MASK]',
        "agent/test_learner.py::test_target_uses_mask_of_next_state",
    ),
    "exploration_ignores_mask": Mutation(
        "agent/exploration.py",
        "(is_legal + rng.random(is_legal.shape))",
        "rng.random(is_legal.shape)",
        "agent/test_exploration.py::test_explore_never_returns_illegal_action",
    ),
    "taken_q_is_maximum_of_one_hot_product": Mutation(
        "agent/losses.py",
        "tf.reduce_sum(values * policy",
        "tf.reduce_max(values * policy",
        "agent/test_losses.py::test_gather_actions_keeps_negative_q",
    ),
    "huber_has_half_slope": Mutation(
        "agent/losses.py",
        "delta * (magnitude - 0.5 * delta)",
        "0.5 * delta * magnitude",
        "agent/test_losses.py::test_huber_loss",
    ),
    "huber_ignores_delta": Mutation(
        "agent/losses.py",
        "magnitude <= delta",
        "magnitude <= 1",
        "agent/test_losses.py::test_huber_loss",
    ),
    "epsilon_becomes_duration": Mutation(
        "common/schedules.py", "return self.end", "return self.duration", _EPSILON_TEST
    ),
    "epsilon_falls_below_floor": Mutation(
        "common/schedules.py", "if step >= self.delay + self.duration", "if False", _EPSILON_TEST
    ),
    "optimizer_uses_exploration_epsilon": Mutation(
        "agent/optimizers.py",
        "config.optimizer_epsilon",
        "0.001",
        "agent/test_optimizers.py::test_rmsprop_uses_its_own_epsilon_and_anneals",
    ),
    "optimizer_resets_for_each_batch": Mutation(
        "agent/learner.py",
        "metrics = self._run_updates(",
        "[v.assign(0 * v) for v in self.applier.variables[2:]]; metrics = self._run_updates(",
        "agent/test_learner.py::test_optimizer_state_persists_across_updates_of_clipped_gradients",
    ),
    "play_uses_initial_epsilon": Mutation(
        "evaluation/rollout.py",
        "< config.eval_eps",
        "< 1.0",
        "evaluation/test_rollout.py::test_policy_is_greedy_and_returns_are_discounted",
    ),
    "frame_stack_keeps_previous_episode": Mutation(
        "envs/frame_stack.py",
        "frame[name] if self._repeats_first_frame else 0",
        "buffer[1:]",
        "envs/test_frame_stack.py::test_reset_discards_the_previous_episodes_frames",
    ),
    "score_is_clipped": Mutation(
        "envs/env.py",
        "episode.score += reward",
        "episode.score += result.train_reward",
        "envs/test_wrappers.py::test_life_loss_and_clipping_do_not_affect_the_score",
    ),
    "time_limit_is_terminal": Mutation(
        "envs/wrappers.py",
        "result.truncated = True",
        "result.truncated = result.terminal = True",
        "training/test_convergence.py::test_truncated_episodes_bootstrap",
    ),
    "truncation_bootstraps_from_next_episode": Mutation(
        "replay/buffer.py",
        "array[None] for name, array in to_arrays(last_frame)",
        "array[[env_index]] for name, array in to_arrays(step.frames)",
        _REPLAY_TEST,
    ),
    "state_crosses_write_position": Mutation(
        "replay/buffer.py",
        "expired = self._advance(slots, self._config.history_length - 1)",
        "expired = slots",
        _REPLAY_TEST,
    ),
    "replay_grows_before_wrapping": Mutation(
        "replay/buffer.py",
        "envs[self._newest[envs] + self._stride >= self._capacities[envs]]",
        "envs",
        _REPLAY_TEST,
    ),
    "actor_keeps_recurrent_state": Mutation(
        "training/collector.py", "self.actor.reset_memory(started_indices)", "pass", _RECURRENT_TEST
    ),
    "unroll_keeps_recurrent_state": Mutation(
        "networks/recurrent.py", "[is_kept * state]", "[state]", _RECURRENT_TEST
    ),
    "resume_omits_optimizer": Mutation(
        "agent/learner.py",
        '"optimizer": self.applier.variables',
        '"optimizer": []',
        "training/test_interrupts.py::test_run_interrupted_by_signals_equals_uninterrupted_run",
    ),
}


class _AssertionRecorder:
    """A pytest plugin that tells a failed assertion from a mutation that merely crashes."""

    has_failed_assertion = False

    def pytest_collection(self) -> None:
        hypothesis.settings.register_profile(
            "no_shrinking",
            hypothesis.settings.default,
            phases=[hypothesis.Phase.generate],
            report_multiple_bugs=False,
        )
        hypothesis.settings.load_profile("no_shrinking")

    def pytest_runtest_makereport(self, call: pytest.CallInfo[Any]) -> None:
        if call.excinfo and call.excinfo.errisinstance(AssertionError):
            self.has_failed_assertion = True


def _run_mutated_test(mutation: Mutation, directory: Path) -> None:
    """Exits with 0 if the test fails an assertion on a mutated copy of the source."""
    for name in ("tfdqn", "flags", "scripts", "tests"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "pyproject.toml", directory)
    path = directory / "tfdqn" / mutation.path
    path.write_text(path.read_text().replace(mutation.original, mutation.mutated))
    os.chdir(directory)
    sys.path.insert(0, str(directory))
    recorder = _AssertionRecorder()
    pytest.main(["-x", "-p", "no:terminal", f"tests/{mutation.test}"], plugins=[recorder])
    sys.exit(not recorder.has_failed_assertion)


def main() -> None:
    """Exits with 1 if a mutation is not detected. The tests must pass without mutations."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=MUTATIONS, metavar="NAME", help="default: all")
    # Children fork from a server that has imported TensorFlow, which saves seconds on each.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow", "keras"])
    has_missed = False
    for name in parser.parse_args().names or MUTATIONS:
        with tempfile.TemporaryDirectory() as directory:
            args = (MUTATIONS[name], Path(directory))
            process = context.Process(target=_run_mutated_test, args=args)
            process.start()
            process.join()
        has_missed |= process.exitcode != 0
        print("MISSED:" if process.exitcode else "detected:", name, flush=True)
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
