"""Tell a credential from an ordinary value by its name: a variable's, or a field's of a URL."""

import re

# These end a credential's name, also with no separator before them, as in PGPASSWORD.
_SECRET_ENDING = re.compile(
    r"(token|secret|password|passwd|passphrase|credentials?|authorization"
    r"|(api|access|secret|private|signing|account|license|licence)_?key(_?id)?)_?\d*$"
)
# These are in the names of credentials, and as often in those of other things.
_DOUBTFUL_WORDS = {"token", "secret", "password", "key", "pass", "pwd", "auth", "pat", "jwt"}
# A language model's tokens, as in EOS_TOKEN=50256 and BYTES_PER_TOKEN=512.
_MODEL_TOKEN = re.compile(r"(^|_)(bos|eos|pad|unk|sep|cls|mask|stop|end|max|min|num|per)_.*token$")
_SWITCH = re.compile(r"|\d|true|false|yes|no|on|off|none", re.IGNORECASE)
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?!/)[\w+/=.~%-]{16,}")
_KNOWN_SECRET = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY|\b(Bearer|Basic) [\w+/=.~-]{16,}")
_ASSIGNMENT = re.compile(r"(?<![\w-])(?:-D|--)?([A-Za-z_][\w-]*+)(?::[A-Z]+)?=[\"']?([^\s\"']*)")


def is_credential_name(name: str) -> bool:
    """Whether the name leaves no doubt, as API_TOKEN does. MAX_TOKENS and CACHE_KEY do not."""
    words = _words(name)
    return bool(_SECRET_ENDING.search(words)) and not _MODEL_TOKEN.search(words)


def may_name_credential(name: str) -> bool:
    """Whether it could be a credential's name, as GITHUB_PAT and CACHE_KEY could."""
    return is_credential_name(name) or not _DOUBTFUL_WORDS.isdisjoint(_words(name).split("_"))


def holds_credential(name: str, value: str) -> bool:
    """Whether a variable is a credential, or passes one on as in CMAKE_ARGS=-DAPI_TOKEN=VALUE."""
    pairs = [(name, value), *_ASSIGNMENT.findall(value)]
    return bool(_KNOWN_SECRET.search(value)) or any(_is_credential(*pair) for pair in pairs)


def _is_credential(name: str, value: str) -> bool:
    if is_credential_name(name):
        return not _SWITCH.fullmatch(value)
    return may_name_credential(name) and bool(_OPAQUE.fullmatch(value))


def _words(name: str) -> str:
    """Spell a name such as X-Api-Key or apiKey in lower case, with underscores."""
    return re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", name).lower()
