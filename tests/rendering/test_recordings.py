"""VideoWriter and TrajectoryWriter, without an environment or TensorFlow."""

from types import SimpleNamespace

import av
import numpy as np
import pygame
import pytest
from PIL import Image

from tests.file_utils import limit_file_size, read_tree
from tfdqn.common.errors import TfdqnError
from tfdqn.envs.backend import StepResult
from tfdqn.evaluation.trajectories import TrajectoryWriter
from tfdqn.rendering.dashboard import DashboardRenderer
from tfdqn.rendering.video import VideoWriter

each_format = pytest.mark.parametrize("name", ["clip.mp4", "clip.GIF", "steps.npz"])


def read_frames(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def count_steps(path):
    if path.suffix != ".npz":
        return len(read_frames(path))
    with np.load(path) as arrays:
        return len(arrays["observations"])


def record_steps(path, step_count, error=None, action=0):
    frames = np.random.default_rng(0).integers(256, size=(step_count, 64, 64, 3), dtype=np.uint8)
    is_video = path.suffix != ".npz"
    with VideoWriter(path, 30) if is_video else TrajectoryWriter(path) as writer:
        for frame in frames:
            if is_video:
                writer.write_frame(frame)
            else:
                env = SimpleNamespace(states={"observation": frame})
                writer.before_step(env, np.zeros(4, np.float32), action)
                writer.after_step(
                    env, StepResult(env.states, 1.0, 1.0, False, False, False, False, {})
                )
        if error:
            raise error


@each_format
def test_recording_replaces_earlier_recording(tmp_path, name):
    record_steps(tmp_path / name, 2)
    record_steps(tmp_path / name, 3)
    assert count_steps(tmp_path / name) == 3
    assert list(read_tree(tmp_path)) == [tmp_path / name]


@each_format
@pytest.mark.parametrize("fraction", [0.1, 0.9999])
def test_write_error_keeps_earlier_recording(tmp_path, name, fraction):
    path = tmp_path / name
    record_steps(path, 20)
    before = read_tree(tmp_path)
    with (
        limit_file_size(int(fraction * path.stat().st_size)),
        pytest.raises(TfdqnError, match=rf"^Cannot write .*{name}: File too large\.$"),
    ):
        record_steps(path, 20)
    assert read_tree(tmp_path) == before


@each_format
@pytest.mark.parametrize("error", [ConnectionError, KeyboardInterrupt])
def test_exception_keeps_earlier_recording(tmp_path, name, error):
    record_steps(tmp_path / name, 2)
    before = read_tree(tmp_path)
    with pytest.raises(error):
        record_steps(tmp_path / name, 3, error)
    assert read_tree(tmp_path) == before


@each_format
def test_keyboard_interrupt_commits_new_recording(tmp_path, name):
    with pytest.raises(KeyboardInterrupt):
        record_steps(tmp_path / name, 3, KeyboardInterrupt)
    assert count_steps(tmp_path / name) == 3


def test_valid_files_of_other_programs_require_overwrite(tmp_path):
    Image.new("RGB", (64, 452)).save(tmp_path / "user.gif")
    np.savez(tmp_path / "user.npz", observations=np.zeros(3))
    record_steps(tmp_path / "user.mp4", 1)
    content = (tmp_path / "user.mp4").read_bytes()
    (tmp_path / "user.mp4").write_bytes(content.replace(b"tfdqn", b"other"))
    for name in ("user.gif", "user.npz", "user.mp4"):
        with pytest.raises(TfdqnError, match="--overwrite"):
            record_steps(tmp_path / name, 1)


def test_unmarked_recordings_of_earlier_versions_are_replaced(tmp_path):
    renderer = DashboardRenderer(["left"], is_pixel_art=True)
    surface = renderer.draw_dashboard(np.zeros((8, 8, 3), np.uint8), "", np.ones(1), 0, {"": []})
    Image.frombytes("RGB", surface.size, pygame.image.tobytes(surface, "RGB")).save(
        tmp_path / "old.gif"
    )
    names = ("observations", "q_values", "actions", "rewards", "episodes", "ended")
    np.savez(tmp_path / "old.npz", **dict.fromkeys(names, np.zeros(1)))
    for name in ("old.gif", "old.npz"):
        record_steps(tmp_path / name, 2)
        assert count_steps(tmp_path / name) == 2


def test_mp4_uses_codec_that_browsers_support(tmp_path):
    record_steps(tmp_path / "clip.mp4", 1)
    with av.open(str(tmp_path / "clip.mp4")) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")


def test_trajectories_store_one_action_per_branch(tmp_path):
    record_steps(tmp_path / "steps.npz", 2, action=(1, 3))
    with np.load(tmp_path / "steps.npz") as arrays:
        assert arrays["actions"].tolist() == [[1, 3], [1, 3]]
