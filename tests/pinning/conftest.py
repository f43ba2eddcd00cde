from tests.sources.conftest import empty_cache, git_settings, offline, packages, repo

__all__ = ["empty_cache", "git_settings", "offline", "packages", "repo"]
