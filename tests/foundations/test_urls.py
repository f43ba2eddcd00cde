import random
import string
from urllib.parse import quote

import pytest

from wheelfactory import urls
from wheelfactory.errors import InputError
from wheelfactory.sources.git import locate


@pytest.fixture(autouse=True)
def _no_logins():
    urls.forget_logins()
    yield
    urls.forget_logins()


@pytest.mark.parametrize("scheme", ["https", "HTTP", "git+https", "redis"])
@pytest.mark.parametrize("password", ["s3cret", "s3/cret", "s3 cret", "s3@cret", "s3:c#r?et", "/s"])
def test_a_password_comes_out_and_is_remembered(scheme, password):
    public = f"{scheme}://host.invalid:8443/team/repo.git@v1"
    private = public.replace("://", f"://me:{password}@")
    assert urls.redact(f"cannot read {private}: no") == f"cannot read {public}: no"
    assert urls.login_for(public) is None
    assert urls.take_login(f"toy @ {private}") == f"toy @ {public}"
    assert urls.login_for(public) == urls.UrlLogin("me", password)
    assert urls.with_login(public) == public.replace("://", f"://me:{quote(password, safe='')}@")
    assert password not in InputError(f"{private} is bad").cause.replace("/team", "")


@pytest.mark.parametrize(
    "text",
    [
        "ssh://git@host.invalid/repo",
        "git@host.invalid:team/repo",
        "git+https://host.invalid:8443/repo@v1",
        "https://[::1]:8443/repo@v1",
        "file:///srv/a@b",
        "https://host.invalid: ask me@host.invalid",
        f"docker://base:12a@sha256:{'0' * 64}",
    ],
)
def test_what_holds_no_secret_stays(text):
    assert urls.take_login(text) == text and urls.login_for(text) is None


def test_a_login_goes_to_its_own_origin_only_and_the_closest_path_wins():
    urls.take_login("https://a:1@host.invalid/one https://b:2@host.invalid/two")
    assert urls.login_for("https://HOST.invalid/one/toy/").username == "a"
    assert urls.login_for("https://host.invalid/two").username == "b"
    for other in ("http://host.invalid/one", "https://host.invalid:1/one", "https://b.invalid/one"):
        assert urls.login_for(other) is None


def test_random_passwords_never_reach_a_git_url():
    chance = random.Random(3)
    for _ in range(2000):
        others = chance.choice(["/ ", "@"]) + ":#?[]!$&'\"=+" + string.ascii_letters + string.digits
        password = "p" + "".join(chance.choices(others, k=chance.randrange(20)))
        assert locate(f"HTTPS://me:{password}@host.invalid/r.git") == "https://host.invalid/r.git"
        assert urls.login_for("https://host.invalid/r.git").password == password


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:12/x+y@git.example.com/r@v1", "https://git.example.com/r@v1"),
        ("there is no /work/me:secret@host/r", "there is no /work/me:***@host/r"),
        ("GET /a.zip?ref=1&X-Amz-Signature=f0", "GET /a.zip?ref=1&X-Amz-Signature=***"),
        ("http://server:8080/r@release/1.0 base:1@sha256:00 git@host:r", None),
        ("http://localhost:8080/r@team.io/fix", None),
    ],
)
def test_what_only_looks_secret_is_masked_for_display(text, shown):
    assert urls.for_display(text) == (shown or text)
