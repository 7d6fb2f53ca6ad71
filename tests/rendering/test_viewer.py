"""The outputs of `play`: videos, trajectories and the window."""

import os
import shlex
import shutil
import subprocess
import sys
import time

import numpy as np
import pygame
import pytest
from numpy.testing import assert_allclose
from PIL import ImageGrab

import tfdqn
from tests.conftest import ATARI, CARTPOLE, ROOT, format_flags
from tests.file_utils import read_tree
from tests.rendering.test_recordings import read_frames


def test_play_video_has_one_frame_per_step(cli, atari_run):
    options = ["--episodes=2", "--max_episode_steps=6", "--video=a b/é.mp4", "--json"]
    assert cli("play", atari_run.run_dir, *options).json["lengths"] == [6, 6]
    frames = read_frames("a b/é.mp4")
    assert len(frames) == 12
    assert_allclose(frames[5][140, 150], (200, 72, 72), atol=20)  # Breakout's top row of bricks.


@pytest.mark.parametrize("flag", ["--video=output.gif", "--trajectories=output.npz"])
def test_play_replaces_user_file_only_with_overwrite(cli, tmp_path, cartpole_run, flag):
    path = tmp_path / flag.partition("=")[2]
    path.write_text("user content")
    command = ["play", cartpole_run.run_dir, "--episodes=1", "--max_episode_steps=2", flag]
    assert "--overwrite" in cli(*command).stderr
    assert read_tree(tmp_path) == {path: b"user content"}
    assert cli(*command, "--overwrite").exit_code == 0
    assert path.read_bytes() != b"user content"


def test_saliency_tints_frame_and_changes_no_action(cli, atari_run):
    play = ["play", atari_run.run_dir, "--episodes=1", "--max_episode_steps=3"]
    assert (
        cli(*play, "--video=a.gif").stdout == cli(*play, "--video=b.gif", "--saliency").stdout != ""
    )
    difference = np.abs(read_frames("a.gif")[0].astype(int) - read_frames("b.gif")[0])
    assert difference[:, :336].max() > 100 > difference[:, 340:].max()


def test_trajectory_rows_match_scores_and_policy(cli, atari_run):
    options = ["--episodes=2", "--eval_eps=0.5", "--trajectories=t.npz", "--json"]
    result = cli("play", atari_run.run_dir, *options).json
    with np.load("t.npz") as arrays:
        assert arrays["observations"].shape == (240, 4, 84, 84)
        assert np.bincount(arrays["episodes"], arrays["rewards"]).tolist() == result["scores"]
        assert np.flatnonzero(arrays["ended"]).tolist() == [119, 239]
        q = tfdqn.load(atari_run.run_dir).q_values(arrays["observations"])
        assert_allclose(arrays["q_values"], q, atol=1e-5)
        assert 0.5 < np.mean(arrays["actions"] == q.argmax(axis=1)) < 0.8


def test_render_without_display_suggests_video(cli, monkeypatch, tmp_path, atari_run):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    assert "--video" in cli("play", atari_run.run_dir, "--render", "--video=a/b.mp4").stderr
    assert "--video" in cli("--render").stderr
    assert read_tree(tmp_path) == {}


@pytest.mark.parametrize(
    ("settings", "fixture_name"),
    [(CARTPOLE, "cartpole_run"), pytest.param(ATARI, "atari_run", marks=pytest.mark.thorough)],
)
def test_render_does_not_change_training(cli, monkeypatch, request, settings, fixture_name):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    result = cli(*format_flags(settings), "--render", "--json").json
    assert result["weights_sha256"] == request.getfixturevalue(fixture_name).weights_sha256


def test_play_pauses_steps_and_quits_on_key_events(cli, monkeypatch, cartpole_run):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    keys = iter([pygame.K_SPACE, 0, 0, pygame.K_RIGHT, 0, pygame.K_RIGHT, 0, pygame.K_q, 0])
    monkeypatch.setattr(
        pygame.event, "get", lambda: [pygame.event.Event(pygame.KEYDOWN, key=next(keys))]
    )
    assert cli("play", cartpole_run.run_dir, "--render", "--video=a.gif").exit_code == 0
    assert len(read_frames("a.gif")) == 3 and list(keys) == [0]


@pytest.mark.thorough
@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb")
def test_window_keys_pause_step_and_quit(tmp_path, atari_run):
    def wait_until(condition):
        for _ in range(200):
            if condition():
                return
            time.sleep(0.25)
        raise TimeoutError

    def grab_screen():
        time.sleep(0.4)
        return ImageGrab.grab(xdisplay=env["DISPLAY"]).tobytes()

    def run_xdotool(*args):
        subprocess.run(["xdotool", *args], env=env, check=True)

    command = shlex.split("Xvfb -noreset -displayfd 1 -screen 0 800x600x24 -nolisten tcp")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        env = os.environ | {
            "DISPLAY": f":{server.stdout.readline().strip()}",
            "SDL_VIDEODRIVER": "x11",
        }
        options = ["--render", "--episodes=1000", f"--trajectories={tmp_path}/t.npz"]
        command = [sys.executable, "-m", "tfdqn.main", "play", atari_run.run_dir, *options]
        player = subprocess.Popen(command, cwd=ROOT, env=env)
        try:
            wait_until(lambda: any(grab_screen()) and grab_screen() != grab_screen())
            run_xdotool("mousemove", "400", "300", "key", "space")  # Focus follows the pointer.
            wait_until(lambda: grab_screen() == grab_screen())
            paused_screen = grab_screen()
            run_xdotool("key", "Right")
            wait_until(lambda: grab_screen() != paused_screen)
            assert grab_screen() == grab_screen()
            run_xdotool("key", "q")
            assert player.wait(30) == 0
            assert (tmp_path / "t.npz").exists()
        finally:
            player.kill()
            server.terminate()
