"""The cause of a failure, among all that a build prints."""

import pytest

from wheelfactory.compiler.outcome.logs import Log

BANNER = """/site/setuptools/dist.py:759: SetuptoolsDeprecationWarning: Classifiers are old.
!!

        ********************************************************************************
        Please consider removing the following classifiers.
        ********************************************************************************

!!
  self._finalize_license_expression()
"""
END = "Backend subprocess exited when trying to invoke build_wheel\n"


@pytest.mark.parametrize(
    "cause",
    [
        "This needs the Frobnicate SDK",
        "error in toy setup command: use_2to3 is invalid.",
        "a.NoSdk: none",
    ],
)
def test_the_cause_is_not_a_warning_around_it(cause):
    assert Log.of(f"{BANNER}running egg_info\n{cause}\n{BANNER}{END}").first_error() == cause
