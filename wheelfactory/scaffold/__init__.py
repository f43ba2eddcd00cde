"""What `init` writes for a new project: settings, a manifest, a CI workflow."""
