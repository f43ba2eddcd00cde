"""Keys as openssl writes them, and stand-ins for Google's and AWS's KMS on loopback."""

import base64
import contextlib
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

P256 = ("genpkey", "-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256")


class KeyPair(NamedTuple):
    private: Path
    public: Path


def openssl(*words, given=None):
    return subprocess.check_output(["openssl", *map(str, words)], input=given)


def key_pair(folder, name="key", command=P256):
    pair = KeyPair(folder / f"{name}.pem", folder / f"{name}.pub")
    pair.private.write_bytes(openssl(*command))
    pair.public.write_bytes(openssl("pkey", "-in", pair.private, "-passin", "pass:pw", "-pubout"))
    return pair


class KmsHandler(BaseHTTPRequestHandler):
    """The two calls that signing needs, in both clouds' JSON. openssl holds the P-256 key."""

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.requests.append(self.path.partition("?")[0])
        public = {"data": encoded(self.server.pair.public.read_bytes())}
        self.reply({"algorithm": "EC_SIGN_P256_SHA256", "publicKey": public})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body.get("KeyId") or self.path.partition("?")[0])
        if body.get("KeyId") == "alias/missing":
            self.reply({"__type": "NotFoundException", "message": "no such alias"}, 400)
        elif "digest" in body:
            self.reply({"signature": self.sign(body["digest"]["sha256"])})
        elif "Message" in body:
            self.reply({"Signature": self.sign(body["Message"])})
        else:
            der = openssl("pkey", "-pubin", "-in", self.server.pair.public, "-outform", "DER")
            self.reply({"PublicKey": encoded(der), "SigningAlgorithms": ["ECDSA_SHA_256"]})

    def sign(self, digest):
        key = self.server.pair.private
        return encoded(openssl("pkeyutl", "-sign", "-inkey", key, given=base64.b64decode(digest)))

    def reply(self, document, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


def encoded(data):
    return base64.b64encode(data).decode()


@contextlib.contextmanager
def kms(pair):
    """Yields the server, which has `url` and the `requests` that it got."""
    with ThreadingHTTPServer(("127.0.0.1", 0), KmsHandler) as server:
        server.pair, server.requests = pair, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
