"""Other people's servers, and certificates, set up for a test."""

import io
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import trustme
from pydicom import dcmread

from tests.support import needs
from tests.support.ports import free_port
from tests.support.processes import is_listening, until

# Without it DCMTK and Orthanc wait 40 ms for each answer.
NO_DELAY = os.environ | {"TCP_NODELAY": "1"}
_DICOMWEB_PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"


class Orthanc:
    def __init__(self, folder, dicomweb=False, **settings):
        self.dicom_port, self.http_port, self._folder = free_port(), free_port(), folder / "orthanc"
        self.address, self.url = f"ORTHANC@127.0.0.1:{self.dicom_port}", f"http://127.0.0.1:{self.http_port}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        plugins = [str(needs.file("Orthanc's DICOMweb plugin", _DICOMWEB_PLUGIN))] if dicomweb else []
        own = {
            "DicomPort": self.dicom_port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "Plugins": plugins,
        }
        folders = dict.fromkeys(("StorageDirectory", "IndexDirectory"), str(self._folder))
        self._folder.mkdir(parents=True)
        (self._folder / "orthanc.json").write_text(json.dumps(own | folders | settings))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()

    def start(self):
        with (self._folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [needs.program("Orthanc"), self._folder / "orthanc.json"], stderr=log, env=NO_DELAY
            )
        until(lambda: is_listening(self.http_port))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def add(self, contents):
        for content in contents:
            self.http.post("/instances", content=content).raise_for_status()

    def instance_ids(self, study_uid):
        query = {"Level": "Instance", "Query": {"StudyInstanceUID": study_uid}}
        return self.http.post("/tools/find", json=query).json()

    def datasets(self, study_uid):
        return [
            dcmread(io.BytesIO(self.http.get(f"/instances/{one}/file").content)) for one in self.instance_ids(study_uid)
        ]


def storescu(port, folder, *options):
    command = [needs.dcmtk("storescu"), "--scan-directories", "--recurse", *options, "127.0.0.1", port, folder]
    subprocess.run(list(map(str, command)), check=True, env=NO_DELAY)


@contextmanager
def dcmqrscp(folder, node_port):
    """DCMTK's archive, which knows the node as a move destination. Yields its port."""
    port = free_port()
    (folder / "archive").mkdir(parents=True)
    (folder / "dcmqrscp.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 16384\nMaxAssociations = 16\n"
        f"HostTable BEGIN\nnode = (DICOMNODE, 127.0.0.1, {node_port})\nHostTable END\n"
        "VendorTable BEGIN\nVendorTable END\n"
        f"AETable BEGIN\nARCHIVE {folder / 'archive'} RW (200, 1024mb) ANY\nAETable END\n"
    )
    command = [needs.dcmtk("dcmqrscp"), "--config", folder / "dcmqrscp.cfg"]
    with subprocess.Popen(command, env=NO_DELAY, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: is_listening(port))
            yield port
        finally:
            process.kill()


@contextmanager
def postgresql(tls=None):
    """Yields the URL of an empty database. With the files of `certificates`, it offers TLS and takes plain too."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = needs.file("PostgreSQL's initdb", shutil.which("initdb"), *debian).resolve().parent
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        as_user = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "check": True}
        subprocess.run(
            [programs / "initdb", "-D", "db", "-U", "node", "-A", "trust", "-E", "UTF8", "--no-sync"], **as_user
        )
        if tls:
            for name, source in (("server.crt", tls["certificate"]), ("server.key", tls["key"])):
                copy = Path(shutil.copy(source, Path(folder, "db", name)))
                copy.chmod(0o600)
                os.chown(copy, copy.parent.stat().st_uid, -1)
            Path(folder, "db", "postgresql.auto.conf").write_text("ssl = on\n")
        control = [programs / "pg_ctl", "-D", "db", "-w"]
        subprocess.run([*control, "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start"], **as_user)
        try:
            yield f"postgresql://node@127.0.0.1:{port}/postgres"
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], **as_user)


def certificates(folder):
    """A new authority, and a certificate from it for 127.0.0.1, as the keys of a TLS table."""
    folder.mkdir(parents=True)
    authority = trustme.CA()
    own = authority.issue_cert("127.0.0.1")
    files = {name: folder / f"{name}.pem" for name in ("certificate", "key", "ca")}
    for path, pem in zip(
        files.values(), (own.cert_chain_pems[0], own.private_key_pem, authority.cert_pem), strict=True
    ):
        pem.write_to_path(path)
    return files


def orthanc_tls(files):
    names = {"DicomTlsCertificate": "certificate", "DicomTlsPrivateKey": "key", "DicomTlsTrustedCertificates": "ca"}
    return {"DicomTlsEnabled": True} | {key: str(files[name]) for key, name in names.items()}


def storescu_tls(files):
    return ["--enable-tls", files["key"], files["certificate"], "--add-cert-file", files["ca"]]


def toml_table(values):
    return "{" + ", ".join(f"{key} = {json.dumps(str(value))}" for key, value in values.items()) + "}"
