import os
import shutil

import pytest

from tests.conftest import ROOT
from tests.file_utils import limit_file_size, read_tree
from tfdqn.common.errors import TfdqnError
from tfdqn.common.outputs import OutputTransaction, check_output, get_marker, write_output

MARKED = get_marker(".html").encode()


@pytest.mark.parametrize(
    "content", [MARKED + bytes(10_000), bytes(10_000) + MARKED], ids=["head", "tail"]
)
def test_write_output_replaces_marked_file_and_keeps_its_mode(tmp_path, content):
    path = tmp_path / "a" / "b" / "page.html"
    write_output(path, content)
    path.chmod(0o640)
    write_output(path, b"new")
    assert read_tree(path.parent) == {path: b"new"}
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("content", [b"", b"user content", get_marker(".svg").encode()])
def test_write_output_requires_overwrite_for_unmarked_file(tmp_path, content):
    path = tmp_path / "page.html"
    path.write_bytes(content)
    with pytest.raises(TfdqnError, match="--overwrite"):
        write_output(path, b"new")
    assert read_tree(tmp_path) == {path: content}
    write_output(path, b"new", overwrite=True)
    assert read_tree(tmp_path) == {path: b"new"}


def test_write_output_follows_symbolic_link(tmp_path):
    (tmp_path / "link.html").symlink_to("page.html")
    write_output(tmp_path / "link.html", b"new")
    assert (tmp_path / "link.html").is_symlink()
    assert (tmp_path / "page.html").read_bytes() == b"new"


@pytest.mark.parametrize("name", ["directory", "fifo", "file/page.html"])
def test_check_output_rejects_non_regular_paths(tmp_path, name):
    (tmp_path / "directory").mkdir()
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(TfdqnError, match=r"not a (regular file|directory)"):
        check_output(tmp_path / name, overwrite=True)


def test_check_output_rejects_every_file_of_a_run(tmp_path):
    run_dir = shutil.copytree(ROOT / "tests/stored_runs/format-3/CartPole-v1", tmp_path / "run")
    (tmp_path / "link.html").symlink_to(run_dir / "evals.csv")
    paths = [path for path in run_dir.rglob("*") if path.is_file()]
    for path in [*paths, tmp_path / "link.html", run_dir / "best/../final.json"]:
        with pytest.raises(TfdqnError, match="belongs to a run"):
            check_output(path, overwrite=True)
    check_output(run_dir / "report.html")
    check_output(run_dir / "best" / "policy.keras")


def test_transaction_write_error_leaves_directory_unchanged(tmp_path):
    (tmp_path / "old.html").write_bytes(MARKED)
    before = read_tree(tmp_path)
    with (
        pytest.raises(TfdqnError, match=r"^Cannot write .*new.png: File too large\.$"),
        limit_file_size(1000),
        OutputTransaction() as transaction,
    ):
        transaction.add(tmp_path / "old.html").write_bytes(b"new")
        transaction.add(tmp_path / "a" / "b" / "new.png").write_bytes(bytes(2000))
    assert read_tree(tmp_path) == before


def test_transaction_propagates_unrelated_os_error(tmp_path):
    with pytest.raises(ConnectionError), OutputTransaction() as transaction:
        transaction.add(tmp_path / "page.html").write_bytes(b"new")
        raise ConnectionError
    assert read_tree(tmp_path) == {}


def test_transaction_keeps_user_file_created_after_staging(tmp_path):
    path = tmp_path / "page.html"
    with pytest.raises(TfdqnError, match="--overwrite"), OutputTransaction() as transaction:
        transaction.add(path).write_bytes(b"new")
        path.write_bytes(b"user content")
    assert read_tree(tmp_path) == {path: b"user content"}
