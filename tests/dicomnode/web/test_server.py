"""The page of a real node, and the commands that let people in."""

import socket
import tomllib

import httpx
import pytest

from dicomnode.settings.web import DEFAULT_WEB_PORT, Role, Web
from tests.support.processes import Service, dicomnode, toy_node

pytestmark = pytest.mark.slow


def test_open_prints_a_link_that_works_and_that_no_log_holds(tmp_path):
    with toy_node(tmp_path) as node, httpx.Client(trust_env=False, follow_redirects=True) as client:
        assert client.get(node.url).status_code == 401
        (link,) = node.command("open").stdout.split()
        assert "No study has arrived yet" in client.get(link).text
        assert client.get(node.url).status_code == 200
        assert client.get(f"{node.url}/readyz").text == "ok\n"
        arguments = ["serve", "--port", "0", "--data-dir", tmp_path / "other", "--web-port", node.web_port]
        assert "cannot serve the web page" in dicomnode(*arguments, expect=1, DICOMNODE_PIPELINE="toy").stderr
    secrets = (link.partition("key=")[2], (node.data_dir / "page-secret").read_text())
    assert not any(secret in node.log.read_text() for secret in secrets)
    assert "no node is running" in node.command("open", expect=1).stderr


def test_a_busy_default_port_is_only_a_warning(tmp_path):
    (tmp_path / "node.toml").write_text('pipeline = "toy"\nport = 0\ndata_dir = "data"')
    config = ["--config", tmp_path / "node.toml"]
    with (
        socket.create_server(("127.0.0.1", DEFAULT_WEB_PORT)),
        Service(["serve", *config], tmp_path / "log", "Listening") as running,
    ):
        assert "The node runs on, but cannot serve the web page" in running.log.read_text()
        assert "serves no web page" in dicomnode("open", *config, expect=1).stderr


def test_password_prints_lines_that_the_settings_take():
    lines = [dicomnode("password", *name, stdin="a long enough phrase").stdout for name in (["Ø"], ["r", "--reader"])]
    users = Web(users=tomllib.loads("".join(lines))).users
    assert {name: login.role for name, login in users.items()} == {"Ø": Role.ADMINISTRATOR, "r": Role.READER}
