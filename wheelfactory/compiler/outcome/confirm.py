"""Hold what a project says of its wheel against the plan."""

from email.message import Message

from packaging.version import InvalidVersion, Version

from wheelfactory.errors import InputError
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.core_metadata import python_problem


def confirm_metadata(build: Build, metadata: Message) -> None:
    """Check metadata against the plan: before the compile if possible, and on the wheel."""
    if problem := build.name_problem(str(metadata["Name"])):
        raise InputError(problem, "Check the source, or the recipe's `distribution`.")
    try:
        version = Version(str(metadata["Version"])).public
    except InvalidVersion:
        cause = f"the project gives its version as {metadata['Version']!r}, which pip refuses"
        raise InputError(cause, "Correct it with a --patch.") from None
    if problem := build.version_problem(version):
        raise InputError(problem, "Ask for that version, or name the commit with --githash.")
    if build.version and Version(version) != Version(Version(build.version).public):
        fix = "Check the recipe's `version-file`, and variables that change the version."
        raise InputError(f"this source builds version {version}, not {build.version}", fix)
    if problem := python_problem(metadata, build.target.python_version):
        raise InputError(problem, "Change --python.")
