"""An `[indexes.NAME]` table of wheelfactory.toml."""

from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from wheelfactory.errors import InputError
from wheelfactory.spec.documents import Model
from wheelfactory.urls import take_login

Url = Annotated[str, AfterValidator(take_login)]


def _one_or_more(value: object) -> object:
    return [value] if isinstance(value, str) else value


class IndexSettings(Model):
    url: Url | None = None  # A registry's URL, a folder, or a gs:// or s3:// bucket.
    project: str | None = None  # These three name an Artifact Registry repository.
    location: str | None = None
    repository: str | None = None
    install_url: Url | None = None  # Where installers read, if `url` does not tell.
    public: bool | None = None  # Whether reading needs no login. None: ask the index.
    username: str | None = None
    key_file: str | None = None  # A Google service-account key.
    channels: dict[str, Url] = {}  # A registry's: channel to repository or URL.
    provenance: Url | None = None  # A registry's companion folder or bucket.
    sign: str | None = None  # The key that signs what is published here.
    trust: Annotated[tuple[str, ...], BeforeValidator(_one_or_more)] = ()  # Public keys.
    require_gpu_test: bool = False
    timeout: float = Field(default=120, gt=0)  # Seconds without progress.

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        parts = [self.project, self.location, self.repository]
        is_by_url = self.url and not any(parts)
        is_by_parts = all(parts) and not self.url
        if not is_by_url and not is_by_parts:
            raise InputError(
                "an index needs either url, or all of project, location and repository",
                "Correct its [indexes.NAME] table.",
            )
        return self
