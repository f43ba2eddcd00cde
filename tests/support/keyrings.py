"""Keyring backends for PYTHON_KEYRING_BACKEND."""

import os
import threading
from pathlib import Path

from keyring.backend import KeyringBackend
from keyring.credentials import SimpleCredential


class Tokens(KeyringBackend):
    """Like Google's, but it gives the first line of the file that TOKEN_FILE names."""

    priority = 0

    def get_password(self, service, username):
        return Path(os.environ["TOKEN_FILE"]).read_text().split("\n")[0]

    def get_credential(self, service, username):
        return SimpleCredential("oauth2accesstoken", self.get_password(service, username))

    def set_password(self, service, username, password):
        raise NotImplementedError


class Minting(Tokens):
    """A new token each time that it is asked."""

    minted = 0

    def get_password(self, service, username):
        self.minted += 1
        return f"token-{self.minted}"


class Locked(Tokens):
    def get_password(self, service, username):
        threading.Event().wait(20)


class Broken(Tokens):
    def __init__(self):
        raise Exception("no D-Bus session")
