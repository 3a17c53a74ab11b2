"""`dicomnode open` and `dicomnode password`: the two ways into the web page."""

import json
import re
import sys
from typing import Annotated

import typer

from dicomnode.errors import NodeError, UsageError
from dicomnode.system.console import say
from dicomnode.system.options import Config, DataDir

_MIN_PASSWORD_LENGTH = 12


def open_page(config: Config = None, data_dir: DataDir = None) -> None:
    """Print a link that lets you into the web page of a running node."""
    from dicomnode.node.storage.data_folder import DataFolder
    from dicomnode.settings.model import load_settings
    from dicomnode.web.secret import make_link

    folder = DataFolder(load_settings(config, data_dir=data_dir).data_dir)
    folder.require_existing()
    if not folder.is_claimed():
        raise NodeError(f"no node is running on {folder.root}; start it with `dicomnode serve`")
    say(make_link(folder.root))


def password(
    name: Annotated[str, typer.Argument(help="The login, as it will stand in reports.")],
    reader: Annotated[
        bool, typer.Option("--reader", help="The login may review and release, but not act as an administrator.")
    ] = False,
) -> None:
    """Ask for a password, and print the line for [web.users]."""
    from argon2 import PasswordHasher

    from dicomnode.settings.web import LOGIN_NAME_PATTERN, Role

    name = name.strip()
    if not re.fullmatch(LOGIN_NAME_PATTERN, name):
        raise UsageError("a login has 1 to 64 characters, and no backslash")
    if sys.stdin.isatty():
        typed = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        typed = sys.stdin.readline().rstrip("\r\n")
    if len(typed) < _MIN_PASSWORD_LENGTH:
        raise UsageError(f"a password has at least {_MIN_PASSWORD_LENGTH} characters")
    entry = f'"{PasswordHasher().hash(typed)}"'
    if reader:
        entry = f'{{ role = "{Role.READER}", password = {entry} }}'
    say(f"{json.dumps(name, ensure_ascii=False)} = {entry}")
