"""Exported models: equivalence with `tfdqn.load`, and the handling of output files."""

import functools
import json
import os
import shutil
import sys
import tempfile
import zipfile

import gymnasium
import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from numpy.testing import assert_allclose, assert_array_equal

import tfdqn
from tests.conftest import ATARI, CARTPOLE, OPTIONAL_LAYERS, ROOT, run_python, train_agent
from tests.file_utils import limit_file_size, read_tree
from tfdqn import main
from tfdqn.inference import export
from tfdqn.inference.model_formats import serialize_model


def run_keras(path, **inputs):
    return keras.saving.load_model(path)(inputs if len(inputs) > 1 else inputs["states"])


def run_saved_model(path, **inputs):
    model = tf.saved_model.load(str(path))
    if len(inputs) == 1:
        return model.serve(inputs["states"])
    return model.signatures["serving_default"](**inputs)


def run_litert(path, **inputs):
    return Interpreter(str(path)).get_signature_runner()(**inputs)


def run_onnx(path, **inputs):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


RUNNERS = {
    "keras": run_keras,
    "savedmodel": run_saved_model,
    "litert": run_litert,
    "onnx": run_onnx,
}
AGENTS = {
    "bfloat16 scalar": ATARI | {"precision": "bfloat16"},
    "implicit": ATARI | {"values": "implicit", "atoms": 8, "split_streams": True},
    "noisy categorical": CARTPOLE | OPTIONAL_LAYERS | {"values": "categorical", "noisy": 0.5},
    "quantile": CARTPOLE | OPTIONAL_LAYERS | {"values": "quantile", "history_length": 2},
}
# The other combinations run with `-m thorough`.
DEFAULT_FORMATS = {
    "bfloat16 scalar": ["litert", "onnx"],
    "implicit": [],
    "noisy categorical": ["keras", "savedmodel"],
    "quantile": [],
}


@pytest.fixture
def run_dir(tmp_path):
    return shutil.copytree(ROOT / "tests/stored_runs/format-3/CartPole-v1", tmp_path / "run")


@pytest.fixture(scope="module")
def record_agent(tmp_path_factory):
    """Returns a cached function that trains an agent and records its states and Q-values."""

    @functools.cache
    def record(agent):
        directory = tmp_path_factory.mktemp("agent")
        run_dir = train_agent(directory, AGENTS[agent], eval_steps=0, train_steps=160).run_dir
        options = ["--episodes=2", "--eval_eps=1", f"--trajectories={directory}/steps.npz"]
        assert main.run(["play", str(run_dir), *options]) == 0
        with np.load(directory / "steps.npz") as arrays:
            return run_dir, arrays["observations"], arrays["q_values"]

    return record


@pytest.mark.parametrize(
    ("agent", "model_format"),
    [
        pytest.param(agent, name, marks=() if name in formats else pytest.mark.thorough)
        for agent, formats in DEFAULT_FORMATS.items()
        for name in RUNNERS
    ],
)
def test_exported_model_matches_policy(cli, tmp_path, record_agent, agent, model_format):
    run_dir, states, q = record_agent(agent)
    has_unique_maximum = np.diff(np.sort(q)[:, -2:])[:, 0] > 1e-4
    assert has_unique_maximum.mean() > 0.8

    paths = cli("export", run_dir, f"--format={model_format}", "--json").json
    outputs = RUNNERS[model_format](paths["model"], states=states)
    assert_allclose(outputs["q_values"], q, atol=1e-4, rtol=1e-4)
    actions = np.asarray(outputs["action"])
    assert_array_equal(actions[has_unique_maximum], q.argmax(axis=1)[has_unique_maximum])
    description = json.loads((tmp_path / paths["description"]).read_text())
    assert description["input"]["shape"] == [None, *states.shape[1:]]


@pytest.mark.parametrize("model_format", RUNNERS)
def test_serialize_model_keeps_names_of_several_inputs_and_outputs(tmp_path, model_format):
    values = {
        "states_Joint-1": np.float32([[1, 2], [3, 4]]),
        "states_image": np.uint8([[5, 6], [7, 8]]),
        "recurrent_state": np.float32([[0, 1], [2, 9]]),
        "action_mask": np.array([[True, False], [True, True]]),
        "states_unused": np.zeros((2, 2), np.float32),
    }
    inputs = {name: keras.Input((2,), dtype=v.dtype.name, name=name) for name, v in values.items()}
    joint, image, state, mask, _ = inputs.values()
    q = keras.layers.Dense(2)(joint) + keras.ops.cast(image, "float32")
    outputs = {"q_values": keras.ops.where(mask, q, -1.0), "next_recurrent_state": state - joint}
    model = keras.Model(inputs, outputs)
    path = tmp_path / f"policy.{model_format}"
    for name, content in serialize_model(model, model_format).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    actual = RUNNERS[model_format](path, **values)
    assert actual.keys() == outputs.keys()
    for name, expected in model(values).items():
        assert_allclose(actual[name], expected, rtol=1e-5)


def test_exports_contain_no_secret_or_absolute_path(tmp_path):
    def make_env(api_key):
        return gymnasium.make("CartPole-v1")

    gymnasium.register("ApiKey-v0", make_env)
    settings = {"game": "ApiKey-v0", "env_kwargs": {"api_key": "sk-secret-123"}}
    run_dir = train_agent(tmp_path, eval_steps=0, train_steps=8, **settings).run_dir
    for model_format in RUNNERS:
        tfdqn.export(run_dir, f"{tmp_path}/exports/", format=model_format)
    contents = [content for content in read_tree(tmp_path / "exports").values() if content]
    with zipfile.ZipFile(tmp_path / "exports/policy.keras") as archive:
        contents += map(archive.read, archive.namelist())
    for private in ("sk-secret", f"{tempfile.gettempdir()}/", str(ROOT), sys.prefix):
        assert not any(private.encode() in content for content in contents), private


def test_saved_model_export_keeps_user_files_in_its_directory(cli, monkeypatch, tmp_path, run_dir):
    assert cli("export", run_dir, "--format=savedmodel", "--output=model[1]").exit_code == 0
    directory = tmp_path / "model[1]"
    shutil.copytree(run_dir, directory, dirs_exist_ok=True)
    (directory / "variables" / "notes.txt").write_text("notes")
    before = read_tree(tmp_path)
    monkeypatch.chdir(directory)
    paths = cli("export", ".", "--format=savedmodel", "--output=.", "--json").json
    assert paths["model"] == str(directory)
    after = read_tree(tmp_path)
    assert after.keys() == before.keys()
    changed = {path.name for path in before if before[path] != after[path]}
    assert "saved_model.pb" in changed
    assert all(
        name.startswith("variables.") or name.endswith((".pb", "].json")) for name in changed
    )


@pytest.mark.parametrize(
    ("model_format", "name"),
    [
        ("keras", "policy.keras"),
        ("keras", "policy.keras.json"),
        ("savedmodel", "policy_savedmodel/saved_model.pb"),
    ],
)
def test_export_replaces_user_file_only_with_overwrite(
    cli, monkeypatch, run_dir, model_format, name
):
    command = ["export", run_dir, f"--format={model_format}"]
    assert cli(*command).exit_code == 0
    (run_dir / name).write_text("{}")
    before = read_tree(run_dir)
    with monkeypatch.context() as patch:
        patch.delattr(export, "load_policy")  # The check precedes loading the policy.
        assert "--overwrite" in cli(*command).stderr
    assert read_tree(run_dir) == before
    assert cli(*command, "--overwrite").exit_code == 0
    assert (run_dir / name).read_bytes() != b"{}"


def test_export_replaces_unmodified_export_of_earlier_version(cli, run_dir):
    model_path = run_dir / "policy.keras"
    model_path.write_text("model")
    keys = ["game", "step", "input", "outputs", "actions", "preprocessing"]
    (run_dir / "policy.keras.json").write_text(json.dumps(dict.fromkeys(keys)))
    mtime = (run_dir / "policy.keras.json").stat().st_mtime
    os.utime(model_path, (mtime, mtime + 100))
    assert "--overwrite" in cli("export", run_dir).stderr
    os.utime(model_path, (mtime, mtime))
    assert cli("export", run_dir).exit_code == 0


@pytest.mark.parametrize("output", ["run/evals.csv", "run/run"])
def test_export_rejects_run_files_as_output(cli, run_dir, output):
    before = read_tree(run_dir)
    command = ["export", "run", "--format=litert", f"--output={output}", "--overwrite"]
    assert "belongs to a run" in cli(*command).stderr
    assert read_tree(run_dir) == before


@pytest.mark.parametrize("model_format", ["keras", "savedmodel", "onnx"])
def test_export_write_error_keeps_earlier_export(run_dir, model_format):
    tfdqn.export(run_dir, format=model_format)
    before = read_tree(run_dir)
    with limit_file_size(2000), pytest.raises(tfdqn.TfdqnError, match=r"^Cannot write .*$"):
        tfdqn.export(run_dir, format=model_format)
    assert read_tree(run_dir) == before


def test_missing_exporter_error_names_install_command(cli, monkeypatch, cartpole_run):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    assert "pip install '.[onnx]'" in cli("export", cartpole_run.run_dir, "--format=onnx").stderr


@pytest.mark.thorough
def test_onnx_example_runs_without_tfdqn_or_tensorflow(cli, tmp_path):
    run_dir = train_agent(tmp_path, ATARI, game="pong", eval_steps=0, train_steps=20).run_dir
    assert cli("export", run_dir, "--format=onnx", "--output=out/pong.onnx").exit_code == 0
    script = f"""
import runpy, sys
sys.modules.update(tfdqn=None, tensorflow=None, keras=None)
sys.argv[1:] = ["out/pong.onnx"]
runpy.run_path({str(ROOT / "examples" / "onnx_atari.py")!r})
"""
    result = run_python("-c", script)
    assert result.stdout.startswith("score -"), result.stderr


def test_policy_accepts_screens_frames_and_stacks(atari_run):
    policy = tfdqn.load(atari_run.run_dir)
    env, inputs = policy.make_env(), []

    def record_states(states):
        inputs.append(states["observation"][0].copy())
        return {"action": np.zeros(1, int)}

    record_states.make_initial_state = policy.selector.make_initial_state
    policy.selector = record_states
    frame, _ = env.reset(seed=0)
    for observation in (frame, env.unwrapped.ale.getScreenRGB(), np.stack([frame] * 4)):
        policy(np.zeros_like(frame))
        policy.reset()
        policy(observation)
        assert_allclose(inputs[-1], np.stack([frame] * 4), atol=1)
    with pytest.raises(tfdqn.TfdqnError, match="Invalid observation for breakout"):
        policy([1.0, 2.0])
