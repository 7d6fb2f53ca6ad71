"""A real TensorBoard server, queried through its HTTP API."""

import json
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pytest

import tfdqn
from tests.conftest import read_csv_rows, train_agent
from tests.training.helpers import copy_run


class SimulatedCrash(Exception):
    pass


@pytest.fixture(scope="module")
def tensorboard(tmp_path_factory, atari_run):
    """Serves `atari_run`, and a CartPole run that crashed after a checkpoint and was resumed."""

    class CrashAtStep500(tfdqn.Callback):
        def on_progress(self, record, q):
            if record.step == 500:
                raise SimulatedCrash

    directory = tmp_path_factory.mktemp("board")
    with pytest.raises(SimulatedCrash):
        train_agent(directory, callbacks=[CrashAtStep500()], checkpoint_steps=300)
    run_dir = train_agent(directory).run_dir
    copy_run(atari_run, directory)
    # The Python loader keeps repeated steps, where the fast one would hide them.
    options = [f"--logdir={directory}", "--host=127.0.0.1", "--port=0", "--load_fast=false"]
    command = [sys.executable, "-m", "tensorboard.main", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(m[0] for line in server.stderr if (m := re.search(r"http://127\S+/", line)))

            def get_json(path, is_ready=bool):
                for _ in range(300):
                    try:
                        with urllib.request.urlopen(f"{url}data/plugin/{path}") as response:
                            if is_ready(body := json.load(response)):
                                return body
                    except urllib.error.HTTPError:
                        pass
                    time.sleep(0.1)
                raise TimeoutError(path)

            get_json(
                "scalars/scalars?run=CartPole-v1&tag=eval/mean", lambda points: points[-1][1] == 600
            )
            yield get_json, run_dir
        finally:
            server.kill()


def test_tensorboard_has_every_scalar_tag(tensorboard):
    get_json, _ = tensorboard
    train_tags = (
        "loss q_mean q_std td_error gradient_norm exploration learning_rate steps_per_second"
    )
    expected = {f"train/{tag}" for tag in train_tags.split()}
    expected |= {"episode/score", "episode/length", "episode/mean_100", "eval/mean", "eval/stderr"}
    assert expected <= get_json("scalars/tags")["CartPole-v1"].keys()


def test_tensorboard_shows_each_step_once_after_a_resume(tensorboard):
    get_json, run_dir = tensorboard
    points = get_json("scalars/scalars?run=CartPole-v1&tag=train/exploration")
    assert [step for _, step, _ in points] == [100, 200, 300, 400, 500, 600]
    scores = get_json("scalars/scalars?run=CartPole-v1&tag=episode/score")
    expected = [
        [int(row["step"]), float(row["score"])] for row in read_csv_rows(run_dir, "episodes.csv")
    ]
    assert [point[1:] for point in scores] == expected


def test_tensorboard_has_settings_histograms_and_clips(tensorboard):
    get_json, _ = tensorboard
    assert "--game=CartPole-v1" in get_json("text/text?run=CartPole-v1&tag=settings")[0]["text"]
    assert len(get_json("histograms/histograms?run=CartPole-v1&tag=train/q")) == 5
    clips = get_json("images/images?run=breakout&tag=eval/clip", lambda clips: len(clips) >= 2)
    assert [clip["step"] for clip in clips] == [300, 600]
    experiment = get_json("hparams/experiment?request=%7B%7D")
    assert "lr" in {info["name"] for info in experiment["hparamInfos"]}
