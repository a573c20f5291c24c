"""The operator at the console, and a passkey in software whose signatures are the openssl command's."""

import base64
import dataclasses
import hashlib
import json
import os
import subprocess
from pathlib import Path

from authority import ask_json
from serving import Client, Server

API = "/console/api"
ORIGIN = "http://localhost:7420"
PRESENT, VERIFIED, HAS_KEY = 0x01, 0x04, 0x40
ALGORITHMS = {
    "es256": (-7, ["EC", "-pkeyopt", "ec_paramgen_curve:P-256"]),
    "eddsa": (-8, ["ED25519"]),
    "rs256": (-257, ["RSA", "-pkeyopt", "rsa_keygen_bits:2048"]),
}


def encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def decode(text):
    return base64.urlsafe_b64decode(text + "==")


def openssl(*words):
    return subprocess.run(["openssl", *words], capture_output=True, check=True).stdout


class Passkey:
    def __init__(self, algorithm="es256", counts=True):
        self.algorithm, self.id, self.counter, self.counts = algorithm, os.urandom(20), 0, counts
        self.path = f"{self.id.hex()}.pem"
        openssl("genpkey", "-algorithm", *ALGORITHMS[algorithm][1], "-out", self.path)

    def cose_key(self):
        public = openssl("pkey", "-in", self.path, "-pubout", "-outform", "DER")
        if self.algorithm == "es256":
            return bytes.fromhex("a5 0102 0326 2001 215820") + public[-64:-32] + b"\x22\x58\x20" + public[-32:]
        if self.algorithm == "eddsa":
            return bytes.fromhex("a4 0101 0327 2006 215820") + public[-32:]
        return bytes.fromhex("a4 0103 03390100 20590100") + public[-261:-5] + b"\x21\x43" + public[-3:]

    def parts(self, usual, domain="localhost", flags=PRESENT | VERIFIED, counter=None, **client):
        self.counter += self.counts
        count = self.counter if counter is None else counter
        data = hashlib.sha256(domain.encode()).digest() + bytes([flags]) + count.to_bytes(4, "big")
        return json.dumps({"origin": ORIGIN, "crossOrigin": False} | usual | client).encode(), data

    def create(self, options, flags=PRESENT | VERIFIED, **changes):
        usual = {"type": "webauthn.create", "challenge": options["challenge"]}
        client, data = self.parts(usual, flags=flags | HAS_KEY, **changes)
        data += bytes(16) + len(self.id).to_bytes(2, "big") + self.id + self.cose_key()
        response = {"clientDataJSON": encode(client), "authenticatorData": encode(data)}
        return {"id": encode(self.id), "response": response | {"publicKeyAlgorithm": ALGORITHMS[self.algorithm][0]}}

    def get(self, options, **changes):
        """`changes` are to the client's data, or the authenticator's `domain`, `flags` and `counter`."""
        client, data = self.parts({"type": "webauthn.get", "challenge": options["challenge"]}, **changes)
        Path("signed").write_bytes(data + hashlib.sha256(client).digest())
        digest = [] if self.algorithm == "eddsa" else ["-digest", "sha256"]
        signature = openssl("pkeyutl", "-sign", "-rawin", "-in", "signed", "-inkey", self.path, *digest)
        response = {"clientDataJSON": client, "authenticatorData": data, "signature": signature}
        return {"id": encode(self.id), "response": {name: encode(value) for name, value in response.items()}}


def link(url=ORIGIN, **options):
    """A new link's secret."""
    return ask_json("console", "--url", url, **options)["link"].partition("#link=")[2]


@dataclasses.dataclass
class Page(Client):
    """Requests as a browser's, whose paths start at the console's API. Its token is a session."""

    origin: str = ORIGIN
    passkey: Passkey | None = None

    def encode(self, method, path, body=None, headers=None):
        own = {"Host": self.origin.partition("//")[2], "Origin": self.origin}
        return super().encode(method, API + path, body, own | (headers or {}))

    def read(self, path):
        return self.get(path).expect(200)

    def enrol(self, passkey, **changes):
        options = self.post("/passkeys/challenge").expect(200)["options"]
        return self.post("/passkeys", {"credential": passkey.create(options, **changes), "name": "laptop"})

    def sign_in(self, passkey, **changes):
        options = self.post("/sign-in/challenge").expect(200)["options"]
        return self.post("/sign-in/passkey", {"credential": passkey.get(options, **changes)})

    def assent(self, approval, **changes):
        """The body that approves a plan or a gate."""
        shown = {"digest": self.read(f"/approvals/{approval}")["digest"]}
        asked = self.post(f"/approvals/{approval}/challenge", shown).expect(200)
        return shown | {"good_until": asked["good_until"], "credential": self.passkey.get(asked["options"], **changes)}

    def approve(self, approval, **changes):
        return self.post(f"/approvals/{approval}/approve", self.assent(approval, **changes))


def by_link(server: Server, origin=ORIGIN):
    session = Page(server, origin=origin).post("/sign-in/link", {"secret": link(origin)}).expect(200)["session"]
    return Page(server, session, origin=origin)


def with_passkey(server: Server, *kind, **options):
    page = by_link(server)
    page.passkey = Passkey(*kind, **options)
    page.enrol(page.passkey).expect(201)
    return page
