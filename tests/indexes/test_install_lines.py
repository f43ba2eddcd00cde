"""The lines that `publish` prints, run as printed by real pip and uv."""

import pytest

from tests.support.publishing import built, commands, index_at, publish, run_line, version_of
from tests.support.registry import USER
from tests.support.wheels import make_wheel
from wheelfactory.indexes import IndexFile
from wheelfactory.indexes.install_lines import access, install_lines

pytestmark = pytest.mark.slow
TOKEN = "s3cret-token"


@pytest.mark.parametrize("template", ["{commit}.{digest}", ""])
def test_the_pin_gets_ours_though_a_public_index_has_more(cli, tmp_path, cache, template):
    theirs = [make_wheel(tmp_path / "theirs", "toy", version) for version in ("1.0", "2.0")]
    theirs.append(make_wheel(tmp_path / "theirs", "helper", "3.0"))
    publish(theirs, index_at(tmp_path / "public"), cache)
    ours = built(tmp_path, template=template, requires=["helper"])
    [pip] = commands(cli("publish", ours, "--to", tmp_path / "our 'index'").stdout)
    for line in (pip, f"uv {pip}"):
        # The public toy 1.0 needs no helper, so this tells the two apart.
        installed = run_line(line, tmp_path, public=tmp_path / "public")
        assert installed == {"toy": version_of(ours), "helper": "3.0"}


@pytest.mark.parametrize(
    ("source", "template"),
    [("keyring", "{digest}"), ("variables", "{digest}"), ("netrc", ""), ("variables", "")],
)
def test_the_lines_work_behind_a_login_and_hold_no_secret(
    cli, registry, tmp_path, request, source, template
):
    (tmp_path / "token").write_text(TOKEN)
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login {USER} password {TOKEN}")
    env = {
        "keyring": {
            "PYTHON_KEYRING_BACKEND": "tests.support.keyrings.Tokens",
            "PYTHONPATH": str(request.config.rootpath),
            "TOKEN_FILE": str(tmp_path / "token"),
        },
        "variables": {"TWINE_USERNAME": USER, "TWINE_PASSWORD": TOKEN},
        "netrc": {"NETRC": str(tmp_path / "netrc")},
    }[source]
    (tmp_path / "wheelfactory.toml").write_text(
        f'[indexes.team]\nurl = "{registry.url}"\nchannels = {{ "cu130-torch2.11" = "cu130" }}'
    )
    wheel = built(tmp_path, template=template)
    done = cli("publish", wheel, env=env)
    assert TOKEN not in done.stdout + done.stderr
    pip, *own_for_uv = commands(done.stdout)
    for line in (pip, *(own_for_uv or [f"uv {pip}"])):
        assert run_line(line, tmp_path, env=env) == {"toy": version_of(wheel)}


def test_a_private_artifact_registry_gets_googles_keyring():
    url = "https://us-python.pkg.dev/acme/wheels/"  # Declared private, so it is never asked.
    index = index_at(url, public=False)
    index.client.offline = True
    lines = install_lines(index, [IndexFile("toy-1+x1-py3-none-any.whl")], access(index, "toy"))
    assert lines.uv == (
        "uv pip install --keyring-provider subprocess --extra-index-url "
        "https://oauth2accesstoken@us-python.pkg.dev/acme/wheels/simple/ toy==1+x1"
    )
    assert "keyrings.google-artifactregistry-auth" in lines.note
