"""Keys and the cluster file."""

import shutil
import stat
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from typer.testing import CliRunner

import triskel as tk
from triskel import cli
from triskel.cluster.config import Address, Limits, read_roster
from triskel.cluster.keys import write_pair
from triskel.errors import ArgumentError

DATA = Path(__file__).with_name("data")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.delenv("TRISKEL_KEY", raising=False)
    for name in ("clinic", "lab", "helper", "analyst"):
        write_pair(tmp_path, name, 1)
    return Path(shutil.copy(DATA / "cluster.toml", tmp_path))


def test_keygen_makes_a_private_key_and_never_overwrites(tmp_path):
    arguments = ["keygen", "lab", "--folder", str(tmp_path)]
    output = CliRunner().invoke(cli.app, arguments).output
    certificate = x509.load_pem_x509_certificate((tmp_path / "lab.crt").read_bytes())
    assert certificate.fingerprint(hashes.SHA256()).hex() in output
    assert stat.S_IMODE((tmp_path / "lab.key").stat().st_mode) == 0o600
    key = (tmp_path / "lab.key").read_bytes()
    assert CliRunner().invoke(cli.app, arguments).exit_code != 0
    assert (tmp_path / "lab.key").read_bytes() == key
    (tmp_path / "lab.key").unlink()
    with pytest.raises(ArgumentError, match=r"lab\.crt exists"):
        write_pair(tmp_path, "lab", 1)
    assert not (tmp_path / "lab.key").exists()


@pytest.mark.parametrize("name", ["", "../lab", "a b", "-x", "x" * 65, "lab\n"])
def test_keygen_takes_only_plain_names(tmp_path, name):
    with pytest.raises(ArgumentError, match="cannot be a name"):
        write_pair(tmp_path, name, 1)


def test_the_golden_cluster_file_is_read():
    roster = read_roster(DATA / "cluster.toml")
    assert roster.parties["lab"].address == Address("lab.example.org", 7400)
    assert roster.parties["helper"].address == Address("2001:db8::1", 7400)
    analyst = roster.clients["analyst"]
    assert (len(analyst.submit), analyst.supply, analyst.receive) == (3, set(), {"clinic"})
    assert roster.limits == Limits(timeout=8, runs=2, held=4, transfer_mib=64)


def test_a_file_from_windows_reads_the_same(file):
    clean = read_roster(file)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert read_roster(file) == clean


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("version = 1", "", "version = 1"),
        ("version = 1", "version = 2", "newer release"),
        ("version = 1", "version = ", "not TOML.*line 1"),
        ("version = 1", "version = " + "[" * 5000, "nested too deeply"),
        ("receive", "recieve", "unknown key 'recieve'"),
        ('["clinic"]', '"clinic"', "must be a list"),
        ('["clinic"]', '["Clinic"]', "'Clinic', which is no party"),
        ("lab.example.org:7400", "lab.example.org", "not an address"),
        ("lab.example.org", "clinic.example.org", "same address"),
        ("lab.crt", "clinic.crt", "same key"),
        ("lab.crt", "lab.key", "not a PEM certificate"),
        ("lab.crt", "absent.crt", "Cannot read the certificate"),
        ("clients.analyst", "clients.lab", "both a party and a client"),
        ("timeout = 8", "timeout = nan", "from 1 to"),
        ("runs = 2", "runs = true", "an integer"),
        ("runs = 2", "#" * (1 << 20), "too large"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_file(file, old, new, complaint):
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(ArgumentError, match=rf"cluster\.toml.*{complaint}"):
        read_roster(file)


def test_a_client_needs_its_own_key_and_keeps_it_private(file, monkeypatch):
    assert tk.Cluster(file).hosts == ("clinic", "lab", "helper")
    with pytest.raises(ArgumentError, match="not a client"):
        tk.Cluster(file, key=file.with_name("lab.key"))
    key = file.with_name("analyst.key").rename(file.with_name("elsewhere.key"))
    with pytest.raises(ArgumentError, match="Found 0 client keys"):
        tk.Cluster(file)
    monkeypatch.setenv("TRISKEL_KEY", str(key))
    assert tk.Cluster(file).addresses["helper"] == "[2001:db8::1]:7400"
    key.chmod(0o644)
    with pytest.raises(ArgumentError, match="chmod 600"):
        tk.Cluster(file)
