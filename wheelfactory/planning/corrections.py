"""Correct a guessed recipe after a build has shown it to be wrong."""

from dataclasses import replace

from wheelfactory.compiler.outcome import failures
from wheelfactory.compiler.outcome.diagnosis import SkipsKernels, WrongGuess
from wheelfactory.planning.guessing import guesses, switches
from wheelfactory.planning.inputs import sealed
from wheelfactory.planning.requirements import name_of
from wheelfactory.planning.resolve import BuildResolver
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.options import RunOptions


def corrected_build(
    request: Request, build: Build, error: WrongGuess, run_options: RunOptions
) -> Build:
    """Return the build to try next. Its source is the same, even if the branch has moved.

    Raises `error` if the recipe is not our guess, or if the error changes nothing in it.
    """
    if not build.drafted:
        raise error
    source = build.provenance.source
    for lesson in switches.ROUNDS if isinstance(error, SkipsKernels) else [error.uses]:
        guesses.learn(build, lesson, run_options.cache)
        resolver = BuildResolver(request.options, run_options, fixed_source=source, quiet=True)
        [corrected] = resolver.builds(request)
        if corrected.config != build.config:
            break
    else:
        raise error
    failures.forget(build, run_options.out, run_options.cache)

    # What the plan has settled of its requirements stays.
    before = build.provenance
    settled = {"built_too": before.expect.built_too, "left_out": before.expect.left_out}
    expect = corrected.provenance.expect.model_copy(update=settled)
    constraints = corrected.provenance.constraints
    pins = [line for line in before.constraints if name_of(line) in before.built_against]
    constraints += tuple(line for line in pins if line not in constraints)
    corrected = corrected.updated(
        built_against=before.built_against, expect=expect, constraints=constraints
    )
    return sealed(replace(corrected, provided=build.provided), run_options)
