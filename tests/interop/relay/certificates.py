"""Self-signed certificates for the TLS tests."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class Certificate(NamedTuple):
    path: Path
    key: Path


def self_signed(folder: Path, name: str) -> Certificate:
    """Valid for the address 127.0.0.1 and for no host name. `name` is its subject."""
    made = Certificate(folder / f"{name}.crt", folder / f"{name}.key")
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", made.path, "-keyout", made.key], check=True, capture_output=True)
    return made


def revocation_list(issuer: Certificate, revoked: Certificate | None = None) -> Path:
    """Makes the issuer's list of revoked certificates, with one on it or none."""
    folder = Path(tempfile.mkdtemp(dir=issuer.path.parent))
    (folder / "index").touch()
    (folder / "ca.cnf").write_text("[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\n")
    command = ["openssl", "ca", "-config", "ca.cnf", "-cert", str(issuer.path), "-keyfile", str(issuer.key)]
    if revoked:
        subprocess.run([*command, "-revoke", revoked.path], cwd=folder, check=True, capture_output=True)
    subprocess.run([*command, "-gencrl", "-crldays", "1", "-out", "crl"], cwd=folder, check=True, capture_output=True)
    return folder / "crl"
