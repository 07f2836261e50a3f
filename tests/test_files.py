"""A file that is replaced keeps its permissions."""

import os
import stat

import pytest

from compiler_ops import files
from compiler_ops.targets.export import folder


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666, 0o755], ids=oct)
def test_the_mode_is_kept_and_the_new_content_is_private_meanwhile(path, mode):
    path.chmod(mode)
    (link := path.with_name("link")).symlink_to(path)
    with files.replacing(link) as partial:
        partial.write_bytes(b"new")
        assert mode_of(partial) == 0o600
    assert (path.read_bytes(), mode_of(path), link.is_symlink()) == (b"new", mode, True)


def test_a_new_file_follows_the_umask(tmp_path):
    files.write_atomically(tmp_path / "new", b"new")
    assert mode_of(tmp_path / "new") == 0o644


def test_the_owner_and_group_are_kept(path):
    owner = (1234, 5678) if os.getuid() == 0 else (os.getuid(), max([os.getgid(), *os.getgroups()]))
    os.chown(path, *owner)
    files.write_atomically(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == owner


@pytest.mark.parametrize(("mode", "cut"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_nobody_gains_access_where_the_group_cannot_be_kept(path, monkeypatch, mode, cut):
    path.chmod(mode)
    monkeypatch.setattr(files, "_copy_access_list", lambda old, new: False)
    files.write_atomically(path, b"new")
    assert mode_of(path) == cut


def test_an_access_list_is_kept_and_none_is_gained(path, monkeypatch):
    """The file system may have no lists, so they are held here."""
    lists = {}
    monkeypatch.setattr(files, "_access_list", lambda p: lists.get(p.stat().st_ino))
    monkeypatch.setattr(os, "setxattr", lambda p, _, data: lists.update({p.stat().st_ino: data}))
    monkeypatch.setattr(os, "removexattr", lambda p, _: lists.pop(p.stat().st_ino))
    for own in (None, b"its own"):
        lists[path.stat().st_ino] = own
        with files.replacing(path) as partial:
            lists[partial.stat().st_ino] = b"the folder's default"
        assert lists.get(path.stat().st_ino) == own


def test_an_export_keeps_each_files_mode(tmp_path, monkeypatch):
    folder.write_project(tmp_path, {"run": b"1", "data/weights": b"1"}, "mlu")
    modes = {"run": 0o755, "data/weights": 0o600, "export.json": 0o640}
    for name, mode in modes.items():
        (tmp_path / name).chmod(mode)
    write, staged = folder._write_all, []
    monkeypatch.setattr(
        folder,
        "_write_all",
        lambda place, data: (write(place, data), staged.append(mode_of(place))),
    )
    folder.write_project(tmp_path, {"run": b"2", "data/weights": b"2"}, "mlu")
    assert ({name: mode_of(tmp_path / name) for name in modes}, staged) == (modes, [0o700])
