import hashlib
import io
import json
import sys
import zipfile

import pytest
import torch
from support.local_server import serving

from danlu import hub
from danlu.hub import _github
from danlu.utils import _download, model_zoo


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with serving(monkeypatch) as server:
        yield server


def test_weights_are_downloaded_once_into_pytorchs_cache(server, tmp_path):
    torch.save({"w": torch.arange(3)}, file := io.BytesIO())
    name = f"net-{hashlib.sha256(file.getvalue()).hexdigest()[:8]}.pth"
    server.files[name] = file.getvalue()
    for _ in range(2):
        assert hub.load_state_dict_from_url(server.url + name, check_hash=True)["w"].tolist() == [0, 1, 2]
    assert (server.requests, hub.get_dir()) == ([name], torch.hub.get_dir())
    assert [path.name for path in (tmp_path / "hub" / "checkpoints").iterdir()] == [name]


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [("net", RuntimeError, "checksum"), ("cut/net", RuntimeError, "after 5 of 10 bytes"), ("none", OSError, "404")],
)
def test_a_failed_download_leaves_the_old_file_and_nothing_else(server, tmp_path, name, error, message):
    server.files["net"] = b"0123456789"
    (tmp_path / "net").write_text("old")
    with pytest.raises(error, match=message):
        hub.download_url_to_file(server.url + name, tmp_path / "net", hash_prefix="ffff")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_name_without_a_hash_is_reported_as_unchecked(server):
    torch.save(1, file := io.BytesIO())
    server.files["net.pth"] = file.getvalue()
    with pytest.warns(UserWarning, match="cannot be checked"):
        assert model_zoo.load_url(server.url + "net.pth", check_hash=True) == 1


@pytest.mark.parametrize(("later", "requests"), [(b"0123456789", 5), (b"abcdefghij", 6)])
def test_a_download_goes_on_where_it_broke_off_unless_the_file_has_changed(server, tmp_path, later, requests):
    server.files["net"], server.ranges, server.most = b"0123456789", True, 1
    with pytest.raises(RuntimeError, match=r"after 4 of 10 bytes\. Run it again"):
        hub.download_url_to_file(server.url + "net", tmp_path / "net")
    server.files["net"], server.most = later, 6
    hub.download_url_to_file(server.url + "net", tmp_path / "net", hashlib.sha256(later).hexdigest())
    assert ([path.read_bytes() for path in tmp_path.iterdir()], len(server.requests)) == ([later], requests)


def test_two_downloads_of_one_file_do_not_mix(server, tmp_path):
    server.files["net"] = b"0123456789"
    with _download._claimed(server.url + "net", tmp_path / "net") as other:
        other.file.write(b"012")
        hub.download_url_to_file(server.url + "net", tmp_path / "net")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"0123456789"]


HUBCONF = 'def double(x):\n    "Twice x."\n    import hub_factor\n    return hub_factor.TWO * x\n'


@pytest.fixture
def github(server, monkeypatch):
    """Stands in for GitHub, where `team/net` has one branch, `master`, and a fork has the commit `abc`."""
    monkeypatch.setattr(_github, "_SITE", server.url + "site")
    monkeypatch.setattr(_github, "_API", server.url + "api")
    monkeypatch.delenv("GITHUB_TOKEN", raising=False)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("net-master/hubconf.py", HUBCONF)
        archive.writestr("net-master/hub_factor.py", "TWO = 2")
    server.files.update({f"site/team/net/archive/{ref}.zip": file.getvalue() for ref in ("master", "abc")})
    for kind, entries in {"branches": [{"name": "master", "commit": {"sha": "123"}}], "tags": []}.items():
        server.files[f"api/repos/team/net/{kind}?per_page=100&page=1"] = json.dumps(entries).encode()
    yield server
    sys.modules.pop("hub_factor", None)


def test_a_repository_runs_only_once_trusted_and_is_fetched_once(github, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda question: "n")
    with pytest.raises(RuntimeError, match="not trusted"):
        hub.load("team/net", "double", 2)
    assert not github.requests
    assert hub.load("team/net", "double", 2, trust_repo=True) == 4
    github.files.clear()
    with pytest.raises(ValueError, match="main or master"):
        hub.list("team/net", force_reload=True)
    assert (hub.list("team/net"), hub.help("team/net:master", "double")) == (["double"], "Twice x.")


def test_a_commit_that_may_be_a_forks_needs_leave(github):
    assert hub.list("team/net:master", trust_repo=True) == ["double"]
    with pytest.raises(ValueError, match="no branch or tag"):
        hub.list("team/net:abc")
    assert hub.load("team/net:abc", "double", x=3, skip_validation=True) == 6


def test_a_folder_is_a_repository_and_names_what_is_missing(tmp_path):
    (tmp_path / "hubconf.py").write_text("def one(): return 1")
    assert hub.load(tmp_path, "one", source="local") == 1 and str(tmp_path) not in sys.path
    with pytest.raises(RuntimeError, match="There are: one"):
        hub.load(tmp_path, "two", source="local")
    (tmp_path / "hubconf.py").write_text("dependencies = ['no_such_package']")
    with pytest.raises(RuntimeError, match="needs no_such_package"):
        hub.load(tmp_path, "one", source="local")


def test_torchvisions_repository_is_the_zoo(github):
    assert type(hub.load("pytorch/vision:v0.10.0", "squeezenet1_1", pretrained=False)).__name__ == "SqueezeNet"
    assert not github.requests
