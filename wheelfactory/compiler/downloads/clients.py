"""Settings for the programs that download. The agent adds the proxy's address to them."""

from pathlib import Path

CERTIFICATE = "clients/ca.pem"
GIT_COMMANDS = "scratch/git-commands.json"
CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")

# Only HTTP passes through the proxy. A public repository has the same path there.
GIT_SETTINGS = """\
[url "https://"]
    insteadOf = git://
    insteadOf = ssh://git@
[url "https://github.com/"]
    insteadOf = git@github.com:
[url "https://gitlab.com/"]
    insteadOf = git@gitlab.com:
"""


def set_up_clients(folder: Path, root: Path, certificate: bytes) -> dict[str, str]:
    """Write the settings of a build whose `folder` appears at `root`, and return its variables."""
    (folder / "clients").mkdir()
    (folder / CERTIFICATE).write_bytes(certificate)
    (folder / "clients/gitconfig").write_text(GIT_SETTINGS)
    # wget reads no variable for its certificates, and would try a refused URL twenty times.
    (folder / "clients/wgetrc").write_text(f"ca_certificate = {root / CERTIFICATE}\ntries = 1\n")
    return {
        **dict.fromkeys(CA_VARIABLES, str(root / CERTIFICATE)),
        "SYSTEM_WGETRC": str(root / "clients/wgetrc"),
        "GIT_CONFIG_SYSTEM": str(root / "clients/gitconfig"),
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_TRACE2_EVENT": str(root / GIT_COMMANDS),
        "GIT_TRACE2_EVENT_BRIEF": "1",
    }
