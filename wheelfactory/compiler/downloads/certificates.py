"""A certificate authority that only this process's builds trust. Its key stays in memory."""

import datetime
import functools
import ipaddress
import os
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ssl

    from cryptography import x509

NAME = "wheelfactory downloads"
LIFETIME = datetime.timedelta(days=365)

_making = threading.Lock()  # Two builds that start together must get the same authority.


class Authority:
    """The imports are in its methods because they are slow, and `plan` needs none of them."""

    def __init__(self) -> None:
        from cryptography import x509
        from cryptography.hazmat.primitives.asymmetric import ec

        self._key = ec.generate_private_key(ec.SECP256R1())
        self._host_key = ec.generate_private_key(ec.SECP256R1())
        # From 3.13 on, Python insists on a key's usage and identifier.
        usage = x509.KeyUsage(
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        identifier = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key())
        builder = x509.CertificateBuilder().public_key(self._key.public_key())
        builder = builder.add_extension(x509.BasicConstraints(True, 0), critical=True)
        builder = builder.add_extension(usage, critical=True)
        builder = builder.add_extension(identifier, critical=False)
        self.pem = self._signed(builder, NAME)

    def context_for(self, host: str) -> "ssl.SSLContext":
        """Return the server's side of TLS, for a connection to this host."""
        import ssl

        from cryptography import x509
        from cryptography.hazmat.primitives import serialization

        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = x509.CertificateBuilder().public_key(self._host_key.public_key())
        builder = builder.add_extension(x509.SubjectAlternativeName([name]), critical=False)
        builder = builder.add_extension(issuer, critical=False)
        key = self._host_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # `ssl` reads a key only from a file. This one is on no disk.
        with os.fdopen(os.memfd_create("certificate"), "wb", buffering=0) as file:
            file.write(key + self._signed(builder, f"{NAME} proxy"))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _signed(self, builder: "x509.CertificateBuilder", subject: str) -> bytes:
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization

        def name(text: str) -> x509.Name:
            return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

        now = datetime.datetime.now(datetime.UTC)
        builder = builder.subject_name(name(subject)).issuer_name(name(NAME))
        builder = builder.serial_number(x509.random_serial_number())
        builder = builder.not_valid_before(now - LIFETIME).not_valid_after(now + LIFETIME)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def authority() -> Authority:
    with _making:
        return _the_authority()


_the_authority = functools.cache(Authority)
