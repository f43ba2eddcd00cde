"""Wheels as a build leaves them, and ways to look at an index that do not use our reader."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import unquote, urljoin

from pypi_simple import ProjectPage

from tests.support.wheels import make_provenance, make_wheel, passing_report
from wheelfactory.indexes import open_index
from wheelfactory.indexes.operations import publish as publishing
from wheelfactory.spec.builds.provenance import PatchRecord, SourceRecord
from wheelfactory.spec.options import RunOptions
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.targets.label import DEFAULT_TEMPLATE, make_label
from wheelfactory.spec.targets.target import Framework, Target
from wheelfactory.wheels.attestation.report import SMOKE_TEST, Check
from wheelfactory.wheels.attestation.statement import write_statement

FIRST_DAY = 1768383000


def built(
    folder,
    name="toy",
    version="1.0",
    *,
    day=0,
    cuda="13.0",
    torch="2.11.0",
    archs=("90",),
    template=DEFAULT_TEMPLATE,
    revision=0,
    ref="main",
    dirty=False,
    options=None,
    package=None,
    location="https://example.invalid/x",
    patch=None,
    env=None,
    **wheel,
):
    """A verified wheel of the commit made on `day`. Its digest follows from these inputs."""
    frameworks = (Framework(name="torch", version=torch),) if torch else ()
    target = Target(python="3.12", cuda=cuda, frameworks=frameworks, archs=archs)
    commit = hashlib.sha1(f"{name} {day}".encode()).hexdigest()
    when = {"commit": commit, "commit_time": FIRST_DAY + day * 86400, "dirty": dirty}
    digest = hashlib.sha256(repr((commit, target, options)).encode()).hexdigest()
    patches = [PatchRecord(name=patch, sha256="0" * 64, text="")] if patch else []
    label = make_label(template, target, digest, revision=revision, **when)
    provenance = make_provenance(
        package or name,
        digest=digest,
        label_template=template,
        revision=revision,
        source=SourceRecord(kind="git", location=location, ref=ref, patches=patches, **when),
        env=env or {},
        target=target,
        options=options or {},
        reduced=bool(options),
    )
    full = "+".join(filter(None, [version, label.local]))
    return make_wheel(folder, name, full, provenance=provenance, build_tag=label.build_tag, **wheel)


def record_gpu_result(wheel, status):
    """Leave the statement that `verify --gpu` would."""
    report = passing_report(wheel)
    checks = [each for each in report.checks if each.name != SMOKE_TEST]
    checks.append(Check(name=SMOKE_TEST, status=status, summary="on sm_90"))
    write_statement(wheel, report.model_copy(update={"checks": tuple(checks)}))


def version_of(wheel):
    return wheel.name.split("-")[1]


def index_at(url, **table):
    settings = Settings.model_validate({"indexes": {"team": {"url": str(url), **table}}})
    return open_index(None, settings.index_options)


def publish(wheels, index, cache, **keywords):
    return publishing.publish(wheels, index, RunOptions(cache), **keywords)


def on_page(folder, project="toy", root=""):
    """The links of a folder's HTML page, by file name."""
    page = folder / root / "simple" / project / "index.html"
    found = ProjectPage.from_html(project, page.read_bytes(), page.as_uri()).packages
    return {each.filename: each for each in found}


def whole_pages(read, project, root=""):
    """The file names on the HTML and the JSON page. Every link must give the promised bytes."""
    folder = f"/{root}/simple/{project}/".replace("//", "/")
    html, as_json = (read(f"{folder[1:]}index.{kind}") for kind in ("html", "json"))
    pages = [
        ProjectPage.from_html(project, html).packages if html else [],
        ProjectPage.from_json_data(json.loads(as_json)).packages if as_json else [],
    ]
    promises = {
        (unquote(urljoin(folder, each.url))[1:] + suffix, digests["sha256"])
        for page in pages
        for each in page
        for suffix, digests in (("", each.digests), (".metadata", each.metadata_digests))
    }
    for key, digest in promises:
        assert hashlib.sha256(read(key)).hexdigest() == digest, key
    return [{each.filename for each in page} for page in pages]


def run_line(line, folder, public=None, env=None):
    """Run a printed command in a shell. `public` stands in for PyPI. Returns name to version."""
    site = Path(tempfile.mkdtemp(dir=folder))
    default = (public or folder / "no-public-index").as_uri() + "/simple/"
    (folder / "no-public-index/simple").mkdir(parents=True, exist_ok=True)
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_"))}
    kept |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": default, "PIP_NO_CACHE_DIR": "1"}
    kept |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "UV_DEFAULT_INDEX": default, "UV_NO_CACHE": "1"}
    kept |= {"UV_NO_CONFIG": "1", "UV_PYTHON": sys.executable}
    done = subprocess.run(
        ["sh", "-c", f'{line} --target "$1"', "sh", site],
        env={**kept, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert not done.returncode, done.stdout + done.stderr
    return dict(info.stem.split("-") for info in site.glob("*.dist-info"))


def commands(output):
    return [line for line in output.splitlines() if not line.startswith("#")]
