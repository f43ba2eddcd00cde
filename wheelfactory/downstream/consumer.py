"""Old names, until their last users have moved to `environment`."""

from typing import Any

from wheelfactory.downstream.environment import Environment, active_python
from wheelfactory.downstream.environment import framework_limits as series_limits
from wheelfactory.spec.target import Target

__all__ = ["Consumer", "active_python", "series_limits"]


class Consumer(Environment):
    def __init__(self, target: Target | None = None, **fields: Any) -> None:
        stated = {key: fields.pop(key) for key in Target.model_fields if key in fields}
        super().__init__(target.model_copy(update=stated) if target else Target(**stated), **fields)
