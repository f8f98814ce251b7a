import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from podconform.cluster.embedded.provider import choose_isolation
from podconform.common.errors import CannotTell
from podconform.common.versions import VERSIONS
from podconform.tools import cache as downloads
from podconform.tools.cache import tool, tool_version
from support.loopback import running


def program(version):
    return f"#!/bin/sh\necho v{version}+g1234\n".encode()


class Site(ThreadingHTTPServer):
    """A conda channel, and the makers' releases, on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.packages, self.asked, self.cut_off = {}, {}, [], False

    def publish(self, package, name, version):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w:bz2") as tar:
            entry = tarfile.TarInfo(f"bin/{name}")
            entry.size = len(program(version))
            tar.addfile(entry, io.BytesIO(program(version)))
        file = f"{package}-{version}-0.tar.bz2"
        self.files[file] = archive.getvalue()
        record = {"name": package, "version": version, "build": "0", "build_number": 0, "depends": []}
        self.packages[file] = record | {"sha256": hashlib.sha256(self.files[file]).hexdigest()}
        self.files["repodata.json"] = json.dumps({"packages": self.packages}).encode()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        body = self.server.files.get(name, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return name, body

    def do_GET(self):
        name, body = self.do_HEAD()
        self.server.asked.append(self.path)
        self.wfile.write(body[:20] if self.server.cut_off and name.endswith(".tar.bz2") else body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    with running(site := Site()):
        for version in "3.19.0", "3.19.2", "3.190.0", "4.2.0":
            site.publish("kubernetes-helm", "helm", version)
        for variable in "HELM", "HELM_VERSION", "KIND", "KUBECTL", "ETCD", "KUBE_APISERVER", "KUBE_SCHEDULER":
            monkeypatch.delenv(f"PODCONFORM_{variable}", raising=False)
        for variable in "BWRAP", "POD_SANDBOX":
            monkeypatch.delenv(f"PODCONFORM_{variable}", raising=False)
        monkeypatch.setenv("PODCONFORM_HELM_VERSION", "3")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PODCONFORM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("PODCONFORM_CHANNEL", f"{site.url}/channel")
        for releases in "KIND_RELEASES", "KUBERNETES_RELEASES", "ENVTEST_RELEASES":
            monkeypatch.setattr(downloads, releases, f"{site.url}/releases")
        yield site


def test_takes_the_newest_patch_of_the_wanted_version(monkeypatch):
    assert tool_version(tool("helm")) == "3.19.2"
    monkeypatch.delenv("PODCONFORM_HELM_VERSION")
    assert tool_version(tool("helm")) == "4.2.0"
    assert tool_version(tool("helm", "v3")) == "3.19.2"


def test_ones_own_copy_can_be_named_for_one_version(monkeypatch):
    monkeypatch.setenv("PODCONFORM_KUBE_APISERVER", "false")
    monkeypatch.setenv("PODCONFORM_KUBE_APISERVER_1_36", "true")

    assert [tool("kube-apiserver", version).name for version in ("1.35", "1.36")] == ["false", "true"]


def test_a_warm_cache_needs_neither_network_nor_rattler(site):
    path = tool("helm")
    site.asked.clear()
    script = "import sys; from podconform.tools.cache import tool; print(tool('helm'), 'rattler' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == f"{path} False\n"
    assert site.asked == []


def test_runs_that_fetch_at_once_download_once(site):
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(tool, ["helm"] * 4))

    assert [tool_version(path) for path in paths] == ["3.19.2"]
    assert sum(path.endswith(".tar.bz2") for path in site.asked) == 1


def test_a_download_that_was_cut_off_is_fetched_again(site):
    site.cut_off = True
    with pytest.raises(CannotTell, match=r"cannot get helm 3\.19: its download"):
        tool("helm")
    site.cut_off = False

    assert tool_version(tool("helm")) == "3.19.2"


DAMAGE = {
    "truncated": lambda path: path.write_bytes(b"#!/bin"),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "changed": lambda path: path.write_bytes(program("3.66.6")),
    "not-executable": lambda path: path.chmod(0o644),
}


def as_released(path):
    """Releases up to 0.2.0 keep only each program's size."""
    for record in path.parent.glob("*.json"):
        record.unlink()
    (path.parent / "sizes.json").write_text(json.dumps({path.name: path.stat().st_size}))
    return path


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("written", [lambda path: path, as_released], ids=["now", "released"])
def test_a_damaged_program_is_fetched_again(damage, written):
    DAMAGE[damage](written(tool("helm")))

    assert tool_version(tool("helm")) == "3.19.2"


def test_a_released_cache_is_refreshed_beside_those_who_use_it():
    path = as_released(tool("helm"))
    sizes = (path.parent / "sizes.json").read_text()

    with path.open("rb") as in_use:
        assert tool("helm") == path
        assert not os.path.samestat(os.fstat(in_use.fileno()), path.stat())
        assert in_use.read() == program("3.19.2")
    assert (path.parent / "sizes.json").read_text() == sizes


def test_offline_a_released_cache_serves_and_the_channel_is_asked_once(site):
    path = as_released(tool("helm"))
    site.files.clear()

    assert tool("helm") == path
    site.asked.clear()
    assert (tool("helm"), site.asked) == (path, [])


@pytest.mark.linux("it tests the node stand-in")
@pytest.mark.parametrize("written", [lambda path: path, as_released], ids=["now", "released"])
def test_offline_a_damaged_bwrap_is_named_and_does_not_turn_the_sandbox_off(site, tmp_path, written):
    site.publish("bubblewrap", "bwrap", "0.11.0")
    DAMAGE["zeroed"](written(tool("bwrap")))
    site.files.clear()

    with pytest.raises(CannotTell, match=r"bwrap is damaged"):
        choose_isolation(tmp_path, print)


def test_a_package_with_another_checksum_is_refused(site, tmp_path):
    site.files["kubernetes-helm-3.19.2-0.tar.bz2"] = site.files["kubernetes-helm-4.2.0-0.tar.bz2"]

    with pytest.raises(CannotTell, match="does not match the published checksum"):
        tool("helm")
    assert list(tmp_path.rglob("helm")) == []


def test_kind_comes_from_its_makers_when_the_channel_lacks_it(site):
    file = f"kind-{downloads._go_platform()}"
    site.files[f"{file}.sha256sum"] = f"{hashlib.sha256(program('0.32.0')).hexdigest()}  {file}\n".encode()
    site.files[file] = program("6.6.6")
    with pytest.raises(CannotTell, match="does not match the published checksum"):
        tool("kind", "0.32.0")

    site.files[file] = program("0.32.0")

    assert tool_version(tool("kind", "0.32.0")) == "0.32.0"
    assert f"/releases/v0.32.0/{file}" in site.asked


def test_an_own_copy_is_used_as_it_is(site, tmp_path, monkeypatch):
    own = tmp_path / "my-helm"
    own.write_bytes(program("3.1.4"))
    monkeypatch.setenv("PODCONFORM_HELM", str(own))
    with pytest.raises(CannotTell, match=r"PODCONFORM_HELM names .* not a program"):
        tool("helm")

    own.chmod(0o755)

    assert tool("helm") == own
    assert site.asked == []


@pytest.mark.parametrize(
    ("version", "cause"),
    [("9.9", "has no kubernetes-helm 9.9"), ("../x", "not a version"), ("latest", "not a version")],
)
def test_a_version_that_cannot_be_had_is_one_line(version, cause):
    with pytest.raises(CannotTell, match=cause):
        tool("helm", version)


def test_a_broken_mirror_is_one_line_without_its_password(site, monkeypatch):
    site.files.clear()
    monkeypatch.setenv("PODCONFORM_CHANNEL", site.url.replace("//", "//user:hunter2@") + "/channel")

    with pytest.raises(CannotTell, match="set PODCONFORM_HELM to use your own copy") as failure:
        tool("helm")
    assert "hunter2" not in str(failure.value)
    assert "\n" not in str(failure.value)


def test_a_cache_that_cannot_be_written_is_one_line(tmp_path):
    (tmp_path / "cache").write_text("a file")

    with pytest.raises(CannotTell, match="set PODCONFORM_CACHE"):
        tool("helm")


# Where conda-forge has no kubectl, or no servers and etcd.
LAPTOPS = {
    "linux-arm64": ("Linux", "aarch64", "linux-aarch64"),
    "darwin-arm64": ("Darwin", "arm64", "osx-arm64"),
    "darwin-amd64": ("Darwin", "x86_64", "osx-64"),
}


@pytest.fixture(params=LAPTOPS)
def laptop(request, monkeypatch):
    system, machine, subdir = LAPTOPS[request.param]
    monkeypatch.setattr("platform.system", lambda: system)
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert downloads.conda_platform() == subdir
    return request.param


def release(site, name, version):
    site.files["stable-1.34.txt"] = f"v{version}\n".encode()
    site.files[name] = program(version)
    site.files[f"{name}.sha256"] = hashlib.sha256(program(version)).hexdigest().encode()


@pytest.fixture
def bundles(site, laptop, tmp_path, monkeypatch):
    """Stand-ins for the bundles of the real list, and that list with their sums."""
    rows = []
    for file in downloads.ENVTEST_SUMS.read_text().split()[1::2]:
        archive, kubernetes = io.BytesIO(), file.split("-")[1][1:]
        with tarfile.open(fileobj=archive, mode="w:gz") as tar:
            for name, version in ("etcd", "3.5.21"), ("kube-apiserver", kubernetes):
                entry = tarfile.TarInfo(f"controller-tools/envtest/{name}")
                entry.size = len(program(version))
                tar.addfile(entry, io.BytesIO(program(version)))
        if laptop in file:
            site.files[file] = archive.getvalue()
        rows.append(f"{hashlib.sha512(archive.getvalue()).hexdigest()}  {file}\n")
    (tmp_path / "sums").write_text("".join(rows))
    monkeypatch.setattr(downloads, "ENVTEST_SUMS", tmp_path / "sums")


def test_kubectl_comes_verified_from_kubernetes_where_the_channel_lacks_it(site, laptop):
    release(site, "kubectl", "1.34.7")
    site.files["kubectl"] = program("6.6.6")
    with pytest.raises(CannotTell, match="does not match the published checksum"):
        tool("kubectl")

    release(site, "kubectl", "1.34.7")

    assert tool_version(tool("kubectl")) == "1.34.7"
    assert f"/releases/v1.34.7/bin/{laptop.replace('-', '/')}/kubectl" in site.asked


def test_a_page_in_place_of_the_latest_release_is_one_line(site):
    site.files["stable-1.34.txt"] = b"<html>\nSign in to the guest network"

    with pytest.raises(CannotTell, match=r"^cannot get kubectl 1\.34: .*<html>.*PODCONFORM_KUBECTL[^\n]*$"):
        tool("kubectl")


def test_each_platform_has_etcd_and_an_api_server(site, laptop, bundles):
    release(site, "kube-apiserver", "1.34.7")

    assert tool_version(tool("etcd")) == "3.5.21"
    assert tool_version(tool("kube-apiserver")) == ("1.34.7" if laptop == "linux-arm64" else "1.34.1")


@pytest.mark.parametrize("laptop", ["linux-arm64"], indirect=True)
def test_servers_that_come_one_by_one_all_stay_cached(site, laptop):
    names = ["kube-apiserver", "kube-scheduler"]
    for name in names:
        release(site, name, "1.34.7")
    paths = list(map(tool, names))
    site.files.clear()

    assert list(map(tool, names)) == paths


def test_a_bundle_that_is_not_the_listed_one_is_refused(site, laptop, tmp_path):
    site.files[f"envtest-v1.33.0-{laptop}.tar.gz"] = b"another"

    with pytest.raises(CannotTell, match="does not match the published checksum"):
        tool("etcd")
    assert f"/releases/envtest-v1.33.0/envtest-v1.33.0-{laptop}.tar.gz" in site.asked


@pytest.mark.parametrize("version", [version for version in VERSIONS if version.minor <= 36], ids=str)
def test_both_macs_have_a_bundle_of_each_version_that_the_probe_takes(version):
    row = rf"(?m)^[0-9a-f]{{128}}  envtest-v{version}\.\d+-darwin-(\w+)\.tar\.gz$"

    assert re.findall(row, downloads.ENVTEST_SUMS.read_text()) == ["amd64", "arm64"]
