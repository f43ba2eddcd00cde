from tests.images.image_site import site  # noqa: F401
