"""What an image asks for: its project, as `build -r` reads it, and the constraints on that."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from wheelfactory import files
from wheelfactory.downstream.images.request import Image, Request
from wheelfactory.errors import InputError
from wheelfactory.project import Project, read_project
from wheelfactory.project.questions import name_of
from wheelfactory.spec.requirements import Line, as_constraint, parse_line, read_requirements


def read_inputs(request: Request, image: Image) -> Project:
    contents = image.contents
    if not contents.requirements and not contents.packages and not request.may_be_empty:
        raise InputError(
            f"nothing is named for the {image.device} image, "
            f"and {request.context} has no requirements.txt",
            "Name the project's files with -r, or under [image] in wheelfactory.toml.",
        )
    project = read_project(contents.requirements, contents.extra, contents.group, request.context)
    constraints = _as_constraints(read_requirements(contents.constraints))
    return project.merged(Project(constraints=constraints))


def shipped_bounds(request: Request, image: Image) -> tuple[Line, ...]:
    """Stable mode's constraints/DEVICE.txt."""
    path = files.data_file("constraints", f"{image.device}.txt", request.settings.project)
    if image.mode != "stable" or not path:
        return ()
    # Without a file, a line gives way to a lock.
    return tuple(replace(line, file=None) for line in _as_constraints(read_requirements([path])))


def without(lines: Iterable[Line], names: Collection[str]) -> tuple[Line, ...]:
    return tuple(line for line in lines if name_of(line) not in names)


def _as_constraints(lines: Iterable[Line]) -> tuple[Line, ...]:
    return tuple(
        replace(parse_line(line.where, as_constraint(line)), hashes=line.hashes, file=line.file)
        for line in lines
        if line.requirement or line.is_bare_url
    )
