"""The presets: completeness, network sizes and resuming."""

import math

import pytest

import tfdqn
from tests.conftest import ROOT, read_csv_rows, train_agent
from tfdqn.common.paths import PRESET_DIR
from tfdqn.config import flag_files
from tfdqn.config.schema import SETTINGS
from tfdqn.config.settings import Scope
from tfdqn.networks.normalization import ObservationNormalizer
from tfdqn.networks.q_network import QNetwork
from tfdqn.training.planning import plan_new_run

PRESETS = flag_files.get_preset_names()
LEARNING_SETTINGS = {name for name, setting in SETTINGS.items() if setting.scope is Scope.FIXED} - {
    "seed",
    "init_from",
}


def count_dense(input_count, output_count):
    return (input_count + 1) * output_count


def count_dueling_head(feature_count, width, atom_count):
    """Separate value and advantage streams, for Pong's 6 actions."""
    return 2 * count_dense(feature_count, width) + count_dense(width, (6 + 1) * atom_count)


# Computed from each source's layer sizes. Dopamine pads its convolutions: 11x11x64 features.
NATURE_ENCODER = sum(count_dense(*size) for size in [(256, 32), (512, 64), (576, 64)])
NATURE_TORSO = NATURE_ENCODER + count_dense(7 * 7 * 64, 512)
DOPAMINE_TORSO = NATURE_ENCODER + count_dense(11 * 11 * 64, 512)
NATURE = NATURE_TORSO + count_dense(512, 6)
PARAMETER_COUNTS = {
    **dict.fromkeys(["nature", "classic", "pong_boltzmann"], NATURE),
    **dict.fromkeys(["double", "prioritized"], NATURE),  # dqn_zoo shares one bias: 5 fewer.
    "pong_three_actions": NATURE_TORSO + count_dense(512, 3),
    "dueling": NATURE_ENCODER + count_dueling_head(3136, 512, 1),
    "c51": NATURE_TORSO + count_dense(512, 6 * 51),
    "qr": NATURE_TORSO + count_dense(512, 6 * 201),
    "iqn": NATURE + count_dense(64, 3136),
    "rainbow": NATURE_ENCODER + 2 * count_dueling_head(3136, 512, 51),  # dqn_zoo: 357 fewer.
    "der": count_dense(100, 32) + count_dense(800, 64) + 2 * count_dueling_head(576, 256, 51),
    "sticky": DOPAMINE_TORSO + count_dense(512, 18),
    "munchausen": DOPAMINE_TORSO + count_dense(512, 6),
    "drq": DOPAMINE_TORSO + count_dense(512, 6 + 1),
    # A GRU has three gates, each with an input and a recurrent kernel and bias. Its input
    # includes the previous action.
    "r2d2": NATURE_TORSO
    + 3 * (count_dense(512 + 6, 512) + count_dense(512, 512))
    + count_dueling_head(1024, 512, 1),
    "quick": 228_951,
    "cartpole_double": count_dense(4, 64) + count_dense(64, 64) + count_dense(64, 2),
}
SHORT_RUN = {"num_envs": 1, "train_steps": 44, "replay_size": 100, "eval_steps": 0}
SHORT_RUN |= {"replay_start_size": 24, "random_steps": 24}


@pytest.mark.parametrize("name", PRESETS)
def test_preset_sets_every_learning_setting_and_lists_departures(name):
    assert flag_files.read_preset(name, SETTINGS).keys() >= LEARNING_SETTINGS
    assert "Departures:" in (PRESET_DIR / f"{name}.cfg").read_text()


@pytest.mark.parametrize("name", PRESETS)
def test_preset_has_the_parameter_count_of_its_source(name):
    metadata, _ = plan_new_run(tfdqn.Config(preset=name, precision="float32"), tfdqn.Parts())
    config, spec = metadata.config, metadata.spec
    model = QNetwork(config, spec, ObservationNormalizer(config, spec)).model
    assert sum(math.prod(v.shape) for v in model.trainable_variables) == PARAMETER_COUNTS[name]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name == "rainbow" else pytest.mark.thorough)
        for name in PRESETS
    ],
)
def test_preset_trains(tmp_path, name):
    sequences = {"sequence_length": 4, "burn_in_steps": 2, "batch_size": 4, "update_freq": 4}
    result = train_agent(tmp_path, SHORT_RUN, preset=name, **sequences if name == "r2d2" else {})
    assert result.steps == 44
    assert result.updates >= 2


@pytest.mark.parametrize("name", PRESETS)
def test_manual_lists_the_parameter_count(name):
    lines = (ROOT / "docs" / "presets.md").read_text().splitlines()
    (row,) = (line for line in lines if line.startswith(f"| `{name}` |"))
    assert row.endswith(f"| {PARAMETER_COUNTS[name]:,} |")


@pytest.mark.parametrize("name", ["sticky", "munchausen", "drq"])
def test_dopamine_preset_uses_glorot_initialization(name):
    assert flag_files.read_preset(name, SETTINGS)["initializer"] == "glorot"


def test_resume_keeps_stored_settings_after_the_preset_changes(tmp_path, monkeypatch):
    preset = flag_files.read_preset("sticky", SETTINGS)
    previous = preset | {"conv_layers": ("4x8s8",), "initializer": "fan_in"}
    with monkeypatch.context() as patch:
        patch.setattr(flag_files, "read_preset", lambda *args: previous)
        train_agent(tmp_path, SHORT_RUN, preset="sticky", train_steps=8)
    result = train_agent(tmp_path, {"preset": "sticky"}, train_steps=16)
    stored = flag_files.read(result.run_dir / "flags.cfg", SETTINGS)
    assert (result.steps, stored["conv_layers"]) == (16, ("4x8s8",))


@pytest.mark.thorough
def test_cartpole_double_learns(tmp_path):
    result = train_agent(tmp_path, {"preset": "cartpole_double"}, success_threshold=150)
    assert result.stop_reason == "success"
    assert all(
        float(row["train_reward"]) < float(row["score"])
        for row in read_csv_rows(result.run_dir, "episodes.csv")
    )
