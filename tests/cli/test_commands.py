"""The commands: error messages, output and exit status."""

import shlex
import shutil
import sys

import gymnasium
import pytest

from tests import tiny_envs
from tests.conftest import CARTPOLE, format_flags, run_python
from tfdqn.cli import commands
from tfdqn.cli.play_command import format_play_command
from tfdqn.config import flag_files


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--batchsize=3", "Did you mean --batch_size"),
        ("--game=pnog", "Did you mean pong"),
        ("--game=ALE/Pong-v9", "Unknown game"),
        ("--game=nowhere:Env-v0", "Cannot import 'nowhere'"),
        ("--game=", "Unknown game"),
        ("--preset=rainbo", "Did you mean rainbow"),
        ("trian", "Did you mean train"),
        ("train pong", "does not take 'pong'"),
        ("--lr", "lr"),
        ("--lr=nan", "--lr must be a number above 0"),
        ("--lr=0", "--lr must be a number above 0"),
        ("--success_threshold=inf", "--success_threshold must be"),
        ("--discount=1.5", "from 0 to 1"),
        ("--batch_size=2.5", "an integer"),
        ("--dueling=maybe", "true or false"),
        ("--optimizer=adm", "Did you mean adam"),
        ("--env_kwargs=[1]", "JSON object"),
        ("--conv_layers=big", "such as 32x8s4"),
        ("--replay_size=100 --replay_start_size=200", "must not exceed --replay_size=100"),
        ("--init_eps=0.1 --final_eps=0.5", "must not exceed --init_eps"),
        ("--success_threshold=19 --eval_steps=0", "needs evaluations"),
        ("--replay_size=1e12", "GB of memory"),
        ("--tag=../../x", "plain name"),
        ("--actions=0,99", "out of 0,1,3,4,11,12"),
        ("--mode=77", "pong has no --mode=77"),
        ("--game=Pendulum-v1", "needs discrete actions"),
        ("--game=CartPole-v1 --sticky_actions=0.25", "Atari games only"),
        ('--game=CartPole-v1 --env_kwargs={"wind":1}', "wind"),
        ("--game=CartPole-v1 --observation_scale=1,2", "one number per feature"),
        ("--ckpt_dir=/dev/null/runs", "Not a directory"),
        ("--flagfile=missing.cfg", "Cannot read the flag file missing.cfg"),
        ("--init_from=missing", "no run at missing"),
        ("sweep --overwrite", "a flag of train, play, export, report, not of sweep"),
        ("--gamma=0.9", "Did you mean --discount?"),
        ("--flagfile", "Missing value for flag --flagfile"),
        ("--video=a.mp4", "a flag of play"),
        ("play", "no run at checkpoints/pong"),
        ("export --game=breakout", "no run at checkpoints/breakout"),
        ("report", "no run at"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(cli, tmp_path, args, message):
    status, out, err = cli(*args.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not any(tmp_path.iterdir())


def test_help_and_errors_import_no_tensorflow(tmp_path):
    script = """
import sys
from tfdqn import main
assert main.run(["--help"]) == 0 and main.run(["--nope"]) == 1 and "numpy" not in sys.modules
assert main.run(["--game=pnog"]) == main.run(["--replay_size=1e12"]) == main.run(["play"]) == 1
assert "tensorflow" not in sys.modules
"""
    status, out, err = run_python("-c", script, cwd=tmp_path)
    assert status == 0, err
    assert "Exploration:" in out and "--lr=" in out and "--logtostderr" not in out


def test_play_prints_no_library_log_lines(atari_run):
    status, out, err = run_python("-m", "tfdqn.main", "play", atari_run.run_dir, "--episodes=1")
    assert (status, out.count("\n"), err.count("\n")) == (0, 2, 1), err


def test_json_flag_prints_one_object(cli):
    trained = cli(*format_flags(CARTPOLE), "--json", "--profile").json
    assert trained.keys() >= {"seconds", "steps_per_second", "best_score", "weights_sha256"}
    assert (trained["steps"], trained["updates"], trained["stop_reason"]) == (600, 124, "steps")
    assert sum(trained["profile"].values()) == pytest.approx(trained["seconds"], abs=0.5)
    played = cli("play", "--game=cartpole", "--episodes=3", "--json").json
    assert played["mean"] == pytest.approx(sum(played["scores"]) / 3)
    assert played["successes"] == sum(played["scores"])


def test_play_overrides_are_not_stored(cli, tmp_path, atari_run):
    run_dir = shutil.copytree(atari_run.run_dir, tmp_path / "checkpoints" / "breakout")
    flags = (run_dir / "flags.cfg").read_text()

    def get_lengths(*args):
        return cli("play", "--json", "--eval_eps=1", "--episodes=2", *args).json["lengths"]

    limit = "--max_episode_steps=900"
    lengths = get_lengths(run_dir, limit)
    assert get_lengths("--game=Breakout", limit) == lengths
    assert get_lengths(run_dir, limit, "--seed=1") != lengths
    assert get_lengths("--game=ALE/Breakout-v5", limit) != lengths
    assert get_lengths(run_dir, "--checkpoint=latest") == [120] * 2
    assert (run_dir / "flags.cfg").read_text() == flags
    assert "--history_length=4, not" in cli("play", run_dir, "--history_length=2").stderr


def set_train_handler(monkeypatch, handler):
    command = commands.COMMANDS["train"]._replace(handler=handler)
    monkeypatch.setitem(commands.COMMANDS, "train", command)


def test_os_error_from_user_code_keeps_its_traceback(cli, monkeypatch):
    def step_simulator(args):
        raise ConnectionResetError("The simulator disconnected.")

    set_train_handler(monkeypatch, step_simulator)
    with pytest.raises(ConnectionResetError):
        cli()


def test_os_error_from_tfdqn_is_one_line(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(flag_files, "get_preset_names", (tmp_path / "missing").read_text)
    assert cli("--help") == (
        1,
        "",
        f"tfdqn: [Errno 2] No such file or directory: '{tmp_path}/missing'\n",
    )


def test_printed_play_command_runs_for_a_namespaced_env(cli, monkeypatch, tmp_path):
    spec = gymnasium.envs.registration.EnvSpec("my_envs/Fork-v0", tiny_envs.make_fork_env)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    settings = CARTPOLE | {"train_steps": 40, "eval_steps": 0, "ckpt_dir": "-my 'runs'"}
    settings |= {"game": "tests.tiny_envs:my_envs/Fork-v0", "env_kwargs": {"gap": 0.25}}
    stderr = cli(*format_flags(settings)).stderr
    program, _, module, *args = shlex.split(stderr.partition("To play the policy: ")[2])
    assert (tmp_path / program).samefile(sys.executable) and module == "tfdqn.main"
    assert "--game=tests.tiny_envs:my_envs/Fork-v0" in args  # A new process must import it.
    assert len(cli(*args, "--json").json["scores"]) == 10


@pytest.mark.parametrize(
    ("requested", "expected"),
    [
        ({"game": "pong"}, ["--render"]),
        ({"game": "gymnasium:cartpole"}, ["--game=gymnasium:cartpole", "--render"]),
        ({"game": "tests.tiny_envs:Shapes-v0"}, ["--game=tests.tiny_envs:Shapes-v0"]),
        ({"wrappers": ("m:A", "m:B(x='a b')")}, ["--wrappers=m:A,m:B(x='a b')", "--render"]),
    ],
)
def test_play_command_repeats_modules_and_renders_if_supported(tmp_path, requested, expected):
    args = shlex.split(format_play_command(tmp_path / "my run", requested))
    assert args[3:] == ["play", str(tmp_path / "my run"), *expected]
