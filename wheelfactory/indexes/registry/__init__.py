"""An index that is a server and takes uploads, such as Artifact Registry."""
