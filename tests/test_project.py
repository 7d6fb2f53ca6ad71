"""The structure of the source, the manual, the scripts and the wheel."""

import ast
import re
import shlex
import shutil
import zipfile

import pytest

from scripts import flag_reference, success_threshold
from scripts.mutation_check import MUTATIONS
from tests.conftest import ATARI, CARTPOLE, NO_UPDATES, ROOT, format_flags, run_python
from tfdqn.cli.commands import ALL_SETTINGS
from tfdqn.config import flag_files

# From the lowest to the highest. A package imports only those before its own layer.
LAYERS = [
    ["common"],
    ["config"],
    ["runtime"],
    ["loggers", "checkpointing"],
    ["envs", "replay"],
    ["networks"],
    ["agent"],
    ["evaluation"],
    ["training"],
    ["inference"],
    ["rendering"],
    ["analysis"],
    ["sweep"],
    ["api"],
    ["cli"],
    ["main"],
]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def syntax_trees():
    """The syntax tree of each source file, by its path relative to tfdqn/."""
    package = ROOT / "tfdqn"
    return {
        path.relative_to(package): ast.parse(path.read_text()) for path in package.rglob("*.py")
    }


def find_commands(page):
    """Returns the arguments of each tfdqn command in the fenced code blocks of `page`."""
    pattern = r"^(?:\S*python -m tfdqn.main|tfdqn) ([^#\n]*)"
    code = "\n".join(page.read_text().split("```")[1::2])
    code = code.replace("\\\n", " ")  # Joins continued lines.
    return [shlex.split(command) for command in re.findall(pattern, code, re.MULTILINE)]


def find_runtime_imports(node):
    """Yields the dotted names that `node` imports, except under `if TYPE_CHECKING`."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "Imports must be absolute."
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    is_type_checking = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
    for child in node.orelse if is_type_checking else ast.iter_child_nodes(node):
        yield from find_runtime_imports(child)


def test_packages_import_only_lower_layers(syntax_trees):
    rank = {package: index for index, layer in enumerate(LAYERS) for package in layer}
    violations = []
    for path, tree in syntax_trees.items():
        package = path.parts[0].removesuffix(".py")
        for name in find_runtime_imports(tree) if package != "__init__" else ():
            match name.split("."):
                case ["tfdqn", imported, *_] if imported not in (package, "__version__"):
                    # The public names, such as tfdqn.train, are above every package but main.
                    if rank.get(imported, rank["cli"]) >= rank[package]:
                        violations.append(f"{path}: {name}")
    assert violations == []


def test_source_does_not_import_mock(syntax_trees):
    for path, tree in syntax_trees.items():
        assert not any(
            {"unittest", "mock"} & {*n.split(".")} for n in find_runtime_imports(tree)
        ), path


def test_public_definitions_have_docstrings(syntax_trees):
    undocumented = [
        f"{path}: {getattr(node, 'name', 'module')}"
        for path, tree in syntax_trees.items()
        for node in [tree, *tree.body]
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        and not getattr(node, "name", "").startswith("_")
        and not ast.get_docstring(node)
    ]
    assert undocumented == []


@pytest.mark.parametrize("name", MUTATIONS)
def test_mutation_matches_source_and_names_existing_test(name):
    mutation = MUTATIONS[name]
    assert (ROOT / "tfdqn" / mutation.path).read_text().count(mutation.original) == 1
    test_path, *_, test_name = mutation.test.split("::")
    assert f"def {test_name}(" in (ROOT / "tests" / test_path).read_text()


def test_flag_reference_is_current():
    page = (ROOT / "docs" / "flags.md").read_text()
    assert page == flag_reference.render_page(), "Run: make docs"


def test_manual_lists_every_preset():
    page = (ROOT / "docs" / "presets.md").read_text()
    assert [name for name in flag_files.get_preset_names() if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_has_no_broken_link_or_flag(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    for args in find_commands(page):
        flag_files.parse_args(args, ALL_SETTINGS)


def test_find_commands_ignores_prose(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "tfdqn has 0.28.\n```sh\ntfdqn play \\\n  pong  # Plays.\n```\ntfdqn is fast.\n"
    )
    assert find_commands(page) == [["play", "pong"]]


def test_readme_commands_succeed(cli, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    settings = ATARI | NO_UPDATES | {"train_steps": 300}
    train_flags = format_flags({name: value for name, value in settings.items() if name != "game"})
    play_flags = ["--episodes=1", "--fps=1000", "--max_episode_steps=50"]
    extra_flags = {"play": play_flags, "report": [], "export": []}
    commands = find_commands(ROOT / "README.md")
    assert len(commands) >= 3
    for args in commands:
        result = cli(*args, *extra_flags.get(args[0], train_flags))
        assert result.exit_code == 0, (args, result.stderr)


@pytest.mark.parametrize(
    ("args", "has_threshold"),
    [
        ("", True),
        ("--seed=3 --game ALE/Pong-v5", True),
        ("--game=breakout", False),
        ("--preset=cartpole_double", False),
        ("--success_threshold=20", False),
        ("--game=pnog", False),
    ],
)
def test_make_train_sets_threshold_only_for_pong(args, has_threshold):
    expected = "--success_threshold=19" if has_threshold else ""
    assert success_threshold.get_threshold_flag(args.split()) == expected


def test_wheel_is_complete_and_runs_outside_repository(tmp_path):
    source = tmp_path / "source"
    for name in ("tfdqn", "flags", "checkpoints/pretrained"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    names = [p.relative_to(source).as_posix() for p in source.glob("*/**/*") if p.is_file()]
    expected = {
        name.replace("flags/", "tfdqn/presets/").replace("checkpoints/", "tfdqn/") for name in names
    }
    build = run_python("-m", "build", "--wheel", "--no-isolation", cwd=source)
    assert build.exit_code == 0, build.stderr
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert expected - set(wheel.namelist()) == set()
        wheel.extractall(tmp_path / "site")
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site")}}
    flags = ["--preset=double", "--json", *format_flags(CARTPOLE | NO_UPDATES)]
    assert run_python("-m", "tfdqn.main", *flags, **options).json["steps"] == 600
    flags = ["play", "--pretrained", "--game=CartPole-v1", "--episodes=1", "--json"]
    assert run_python("-m", "tfdqn.main", *flags, **options).json["mean"] == 500
