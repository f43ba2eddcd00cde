"""An index that is only files, in a folder or a bucket."""
