"""Old names, until their last users have moved to `wanted`."""

from wheelfactory.downstream.wanted import WantedPackage as Wish
from wheelfactory.downstream.wanted import parse_wanted as parse_wishes

__all__ = ["Wish", "parse_wishes"]
