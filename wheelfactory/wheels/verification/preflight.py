"""Find out before compiling that a required binary wheel cannot load beside the framework."""

import logging
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.errors import CheckError
from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.verification.checks import symbols
from wheelfactory.wheels.verification.loading import Loader
from wheelfactory.wheels.verification.runtime import clean_runtime

log = logging.getLogger(__name__)


def preflight(
    requirements: Sequence[str],
    target: Target,
    cache: Cache,
    executor: Executor = Executor(),  # noqa: B008
) -> None:
    """Raise CheckError if a library of `requirements` needs more than an installed one has.

    Nothing is imported, so only that kind of fault is certain: packages load other libraries and
    symbols by hand.
    """
    names = {canonicalize_name(Requirement(line).name) for line in requirements}
    if not (names := names - {framework.package for framework in target.frameworks}):
        return
    with (
        cache.scratch() as folder,
        clean_runtime(
            None, target, requirements, cache, executor=executor, share=[folder]
        ) as runtime,
    ):
        loading = Loader(runtime, folder, target).load(distributions=sorted(names))
    if (
        loading.traces is None
    ):  # The same is asked of the finished wheel, where it must be answered.
        log.warning("the required wheels could not be tried before compiling: %s", loading.death)
    traces = loading.traces or ()
    found = [each for trace in traces for each in symbols.too_old(loading, trace, target)]
    if found:
        text = "\n".join(map(str, dict.fromkeys(found)))
        raise CheckError("a required wheel cannot load on this target", text)
