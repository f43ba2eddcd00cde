from tests.downstream.image_site import site  # noqa: F401
