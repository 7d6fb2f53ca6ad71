"""The top-level functions, with each kind of `run` argument and with common mistakes."""

import dataclasses
import json
import pickle
import pkgutil
import shutil

import gymnasium
import keras
import numpy as np
import pandas
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfdqn
from tests.conftest import read_csv_rows
from tests.envs.helpers import make_env, make_factory
from tests.inference.test_export import RUNNERS
from tests.rendering.test_recordings import read_frames
from tests.tiny_envs import make_fork_env
from tfdqn.api import train as train_module
from tfdqn.inference.export import ExportPaths

STATES = np.float32([[0, 0, 0.1, 0.5], [0.2, -1, 0, 0]])


@pytest.fixture(scope="module")
def custom_policy(custom_run):
    return tfdqn.load(custom_run[0])


def test_public_names_resolve_and_differ_from_module_names():
    assert all(getattr(tfdqn, name) for name in tfdqn.__all__)
    assert {module.name for module in pkgutil.iter_modules(tfdqn.__path__)}.isdisjoint(
        tfdqn.__all__
    )


def test_evaluate_accepts_each_kind_of_run_and_prints_nothing(custom_run, custom_policy, capfd):
    result, options = custom_run[0], {"episodes": 3, "seed": 5, "eval_eps": 0.5}
    expected = tfdqn.evaluate(custom_policy, **options)
    assert expected.stderr == pytest.approx(np.std(expected.scores, ddof=1) / 3**0.5)
    assert tfdqn.evaluate(result, **options) == expected
    assert tfdqn.evaluate(str(result.run_dir), parts=result.parts, **options) == expected
    names = {"game": "pole", "ckpt_dir": result.run_dir.parent}
    assert tfdqn.evaluate(parts=result.parts, **names, **options) == expected
    assert tfdqn.evaluate(custom_policy, **options | {"seed": 6}).scores != expected.scores
    assert capfd.readouterr() == ("", "")


def test_evaluate_matches_play_command(cli, cartpole_run):
    expected = cli("play", cartpole_run.run_dir, "--episodes=3", "--seed=1", "--json").json
    assert tfdqn.evaluate(cartpole_run, 3, seed=1).scores == expected["scores"]


def test_play_records_custom_env_created_without_render_mode(tmp_path, custom_policy):
    tfdqn.play(custom_policy, 1, video=tmp_path / "clip.mp4", max_episode_steps=3)
    assert len(read_frames(tmp_path / "clip.mp4")) == 3


def test_render_error_names_missing_method():
    class NoRenderEnv(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

    with pytest.raises(tfdqn.TfdqnError, match=r"must implement render\(\)"):
        make_env(custom_factory=NoRenderEnv, render=True).render()


def test_make_env_passes_keywords_to_custom_factory():
    def make_pole(render_mode="human"):
        return gymnasium.make("CartPole-v1", render_mode=render_mode)

    factory = make_factory(make_pole)
    env = factory.make_gymnasium_env(render_mode="rgb_array", max_episode_steps=1)
    env.reset()
    assert env.step(0)[3] and env.render_mode == "rgb_array"
    with pytest.raises(tfdqn.TfdqnError, match="'size'"):
        factory.make_gymnasium_env(size=3)


def test_plot_and_report_accept_results_and_policies(tmp_path, cartpole_run, custom_policy):
    figure = tfdqn.plot([cartpole_run, custom_policy], "evaluation")
    assert [axes.get_title("left").partition(":")[0] for axes in figure.axes] == [
        "CartPole-v1",
        "pole",
    ]
    page, plots = tfdqn.report(custom_policy, tmp_path, plots="svg")
    assert page == tmp_path / "report.html"
    assert {path.suffix for path in plots} == {".svg"}


@pytest.mark.parametrize(
    ("name", "model_format"),
    [
        ("policy.keras", "keras"),
        ("policy.onnx", "onnx"),
        pytest.param("policy.tflite", "litert", marks=pytest.mark.thorough),
    ],
)
def test_export_of_custom_network_matches_policy(tmp_path, custom_policy, name, model_format):
    paths = tfdqn.export(custom_policy, tmp_path / name)
    assert paths == ExportPaths(tmp_path / name, tmp_path / f"{name}.json")
    actual = RUNNERS[model_format](paths.model, states=STATES)["q_values"]
    assert_allclose(actual, custom_policy.q_values(STATES), atol=1e-5)


class BesselLayer(keras.layers.Layer):
    def call(self, inputs):
        return tf.math.bessel_i0e(inputs)


@pytest.mark.parametrize(
    "model_format",
    ["keras", "onnx", *(pytest.param(name, marks=pytest.mark.thorough) for name in ["litert"])],
)
def test_export_of_unsupported_layer_raises(tmp_path, custom_run, model_format):
    result, _ = custom_run
    parts = tfdqn.Parts(
        network=lambda shape: keras.Sequential([result.parts.network(shape), BesselLayer()])
    )
    with pytest.raises(tfdqn.TfdqnError, match=rf"^The custom network .* {model_format}.*saved.*$"):
        tfdqn.export(result, tmp_path, format=model_format, parts=parts)
    assert list(tmp_path.iterdir()) == []
    if model_format == "litert":
        model = tfdqn.export(result, tmp_path, format="savedmodel", parts=parts).model
        expected = tfdqn.load(result, parts=parts).q_values(STATES)
        assert_allclose(
            RUNNERS["savedmodel"](model, states=STATES)["q_values"], expected, atol=1e-5
        )


def test_result_serializes_without_its_parts(custom_run):
    result, _ = custom_run
    assert "parts" not in json.loads(json.dumps(dataclasses.asdict(result), default=str))
    copy = pickle.loads(pickle.dumps(result))
    assert copy == result and copy.parts is None


def test_result_curves_are_csv_columns(cartpole_run):
    for name, columns in cartpole_run.curves.items():
        expected = pandas.read_csv(cartpole_run.run_dir / f"{name}.csv")
        pandas.testing.assert_frame_equal(pandas.DataFrame(columns), expected, check_dtype=False)
    assert len(read_csv_rows(cartpole_run.run_dir, "episodes.csv")) == cartpole_run.episodes


@pytest.mark.parametrize(
    "call",
    [
        lambda: tfdqn.train("CartPole-v1", seed=3),
        lambda: tfdqn.train(game="CartPole-v1", seed=3, callbacks=None),
        lambda: tfdqn.train({"game": "CartPole-v1", "seed": 3}),
        lambda: tfdqn.train(tfdqn.Config(game="CartPole-v1", seed=1), seed=3),
    ],
)
def test_train_accepts_each_form_of_settings(monkeypatch, call):
    monkeypatch.setattr(train_module.training, "train", lambda config, *_, **__: config)
    assert call().given == {"game": "CartPole-v1", "seed": 3}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: tfdqn.Config("CartPole-v1"), r"Config\(game="),
        (lambda run: tfdqn.train(make_fork_env()), r"Parts\(env=MyEnv\)"),
        (lambda run: tfdqn.train("pong", [tfdqn.Callback()]), r"callbacks=\[MyCallback\(\)\]"),
        (lambda run: tfdqn.train("fork", env=make_fork_env), r"parts=tfdqn.Parts\(env="),
        (lambda run: tfdqn.train("pong", callbacks=[tfdqn.Callback]), "pass an instance"),
        (lambda run: tfdqn.train("pong", callbacks=print), "Subclass tfdqn.Callback"),
        (lambda run: tfdqn.Parts(env=make_fork_env()), "takes a factory"),
        (lambda run: tfdqn.Parts(env=lambda size: None), "'size'.*env=MyEnv"),
        (lambda run: tfdqn.Parts(loss=lambda online, target, batch: 0), "loss=lambda config:"),
        (lambda run: tfdqn.evaluate(make_fork_env()), "run must be a path"),
        (lambda run: tfdqn.evaluate(run.run_dir), r"Parts\(env=\.\.\., network=\.\.\.\)"),
        (lambda run: tfdqn.evaluate(run, parts=make_fork_env), "must be a tfdqn.Parts"),
        (lambda run: tfdqn.evaluate(run, episodes=0), "episodes"),
        (lambda run: tfdqn.evaluate(run, n_episodes=3), "Did you mean.*episodes"),
        (lambda run: tfdqn.evaluate(tfdqn.load(run), checkpoint="latest"), "tfdqn.load"),
        (lambda run: tfdqn.load(run.run_dir, run.parts), "by keyword"),
        (lambda run: tfdqn.plot(run, run), r"plot\(\[first, second\]\)"),
        (lambda run: tfdqn.report(run, run), r"report\(\[first, second\]\)"),
        (lambda run: tfdqn.export(run, "onnx"), "format='onnx'"),
    ],
)
def test_invalid_call_raises_error_with_correct_call(
    tmp_path, monkeypatch, custom_run, call, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tfdqn.TfdqnError, match=message):
        call(custom_run[0])
    assert list(tmp_path.iterdir()) == []


def test_run_name_in_place_of_path_suggests_path(tmp_path, monkeypatch, cartpole_run):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(cartpole_run.run_dir, "checkpoints/CartPole-v1")
    with pytest.raises(tfdqn.TfdqnError, match=r"Did you mean checkpoints.CartPole-v1"):
        tfdqn.evaluate("CartPole-v1")
