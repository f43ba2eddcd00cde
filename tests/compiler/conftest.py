import math

import pytest

from tests.support.wrapper import compiler_wrapper
from wheelfactory.compiler.serving import session


@pytest.fixture
def wrapper(tmp_path, cache, monkeypatch):
    """Every file goes through the cache, however small."""
    monkeypatch.setattr(session, "TRIVIAL_ROW", math.inf)
    with compiler_wrapper(tmp_path, cache) as made:
        yield made
