"""Find the rows of table.toml that a failed build's log calls for."""

import functools
import re
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from wheelfactory.compiler.outcome.logs import Log
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.provenance import Shim
from wheelfactory.spec.documents import Model
from wheelfactory.spec.recipes.conditions import Condition, Facts

FOLDER = Path(__file__).parent


class Row(Model):
    """The first lines of table.toml explain the keys."""

    name: str
    since: str
    missing: tuple[str, ...] = ()
    error: str | None = None
    when: Condition = Condition()
    alone: bool = False
    headers: dict[str, str] = {}
    prelude: str = ""
    replace_flags: dict[str, str] = {}
    env: dict[str, str] = {}
    fix: str = ""

    def shim(self) -> Shim:
        texts = {
            name: (FOLDER / "headers" / file).read_text() for name, file in self.headers.items()
        }
        return Shim(
            name=self.name,
            headers=texts,
            prelude=self.prelude,
            replace_flags=self.replace_flags,
            env=self.env,
        )


def called_for(log: Log, build: Build) -> list[Row]:
    """Return the rows that explain the log's errors, less those that the build has already."""
    target = build.target
    versions = {"cuda": target.cuda, "python": target.python_version}
    facts = Facts(versions=versions | {each.name: each.version for each in target.frameworks})
    possible = [row for row in rows() if facts.meet(row.when)]

    found = [row for row in possible if row.error and re.search(row.error, log.text)]
    headers = [each.name for each in log.missing_dependencies() if each.kind == "headers"]
    for name in (*headers, *log.undeclared_names()):
        claiming = (row for row in possible if any(fnmatchcase(name, glob) for glob in row.missing))
        if row := next(claiming, None):
            found.append(row)

    applied = {shim.name for shim in build.provenance.shims}
    new = [row for row in possible if row in found and row.name not in applied]
    return [row for row in new if row.alone] or new


@functools.cache
def rows() -> list[Row]:
    table = tomllib.loads((FOLDER / "table.toml").read_text())
    includes = [_include(header, names) for header, names in table["includes"].items()]
    return [
        *map(Row.model_validate, table["rows"]),
        *includes,
        *map(Row.model_validate, table["last"]),
    ]


def _include(header: str, names: list[str]) -> Row:
    # gcc alone cannot compile Thrust's CUDA back end.
    compiler = "__CUDACC__" if header.startswith("thrust/") else "__cplusplus"
    return Row(
        name=f"#include <{header}>",
        since=f"the code lacks #include <{header}>, which other headers used to bring",
        missing=tuple(names),
        prelude=f"#ifdef {compiler}\n#include <{header}>\n#endif\n",
    )
