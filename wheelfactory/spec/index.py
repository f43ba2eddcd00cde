"""An `[indexes.NAME]` table of wheelfactory.toml."""

from wheelfactory.spec.documents import Model


class IndexSettings(Model):
    url: str | None = None
