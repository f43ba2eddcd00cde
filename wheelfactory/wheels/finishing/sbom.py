"""The provenance as a CycloneDX bill of materials. Like it, this holds no time and no serial."""

import json
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from wheelfactory.spec.builds.provenance import Download, Provenance, SourceRecord

SBOM_FILE = "sboms/wheelfactory.cdx.json"

Component = dict[str, Any]


def make_sbom(name: str, version: str, provenance: Provenance, bundled: Sequence[str]) -> bytes:
    """Return an SBOM. What the wheel holds is `required`, and what only built it `excluded`."""
    parts = [*_sources(provenance.source), *_downloads(provenance.downloads)]
    parts += [{"type": "library", "name": library} for library in bundled]
    components = [{**each, "scope": "required"} for each in parts]
    components += [{**each, "scope": "excluded"} for each in _builder(provenance)]
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": _package("pypi", name, version),
            "tools": {"components": [{"type": "application", "name": "wheelfactory"}]},
        },
        "components": list({json.dumps(each): each for each in components}.values()),
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def _sources(source: SourceRecord) -> Iterator[Component]:
    main: Component = {"type": "library", "name": source.location}
    if version := source.commit or source.version:
        main["version"] = version
    if source.sha256:
        main["hashes"] = _hashes(source.sha256)
    yield main
    for path, commit in sorted(source.submodules.items()):
        yield {"type": "library", "name": path, "version": commit}
    for patch in source.patches:
        yield {"type": "file", "name": patch.name, "hashes": _hashes(patch.sha256)}


def _downloads(downloads: Sequence[Download]) -> Iterator[Component]:
    for download in downloads:
        kind = "distribution" if download.sha256 else "vcs"
        named = {"name": download.url, "externalReferences": [{"type": kind, "url": download.url}]}
        if download.sha256:
            yield {"type": "file", **named, "hashes": _hashes(download.sha256)}
        for commit in download.all_commits:
            yield {"type": "library", **named, "version": commit}


def _builder(provenance: Provenance) -> Iterator[Component]:
    builder = provenance.builder
    if builder.image:
        yield {"type": "container", "name": builder.image}
    for name, version in sorted(builder.compilers.items()):
        yield {"type": "application", "name": name, "version": version}
    for pin in (*builder.conda, *builder.python):
        name, version, *_ = [*pin.split("="), ""]
        yield _package("conda", name, version)
    for pin in builder.requirements:
        name, _, version = pin.partition("==")
        yield _package("pypi", name, version)


def _package(registry: str, name: str, version: str) -> Component:
    if not version:
        return {"type": "library", "name": name}
    purl = f"pkg:{registry}/{quote(name)}@{quote(version)}"
    return {"type": "library", "name": name, "version": version, "purl": purl}


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}]
