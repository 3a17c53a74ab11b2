"""The systemd unit, as far as it can be tested where systemd does not run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.servers import certificates, postgresql

UNIT = (Path(__file__).parents[3] / "deploy" / "dicomnode.service").read_text()
NOBODY = 65534
# It gives up root only after its imports, as the tests may lie where no other user can read.
USES_TLS = f"""
import os, sys, psycopg
if os.geteuid() == 0:
    os.setuid({NOBODY})
print(psycopg.connect(sys.argv[1]).pgconn.ssl_in_use)
"""

pytestmark = pytest.mark.slow


def test_systemd_finds_no_fault_in_it(tmp_path):
    (tmp_path / "dicomnode.service").write_text(UNIT.replace("/opt/dicomnode/bin/dicomnode", sys.executable))
    command = [needs.program("systemd-analyze"), "verify", "--man=no", tmp_path / "dicomnode.service"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "dicomnode" in line]) == (0, [])


def test_its_home_is_one_in_which_postgresqls_library_keeps_tls(tmp_path):
    home = re.search(r"^Environment=HOME=(.+)", UNIT, re.MULTILINE)[1]
    assert home == "/var/lib/" + re.search(r"^StateDirectory=(.+)", UNIT, re.MULTILINE)[1]
    closed_home = tmp_path / "closed"
    closed_home.mkdir(mode=0)

    def uses_tls(folder):
        environment = os.environ | {"HOME": str(folder), "PGGSSENCMODE": "disable"}
        return subprocess.check_output([sys.executable, "-c", USES_TLS, url], env=environment, text=True).strip()

    with postgresql(certificates(tmp_path / "tls")) as url:
        assert (uses_tls(closed_home), uses_tls("/var/lib")) == ("False", "True")
    closed_home.rmdir()
