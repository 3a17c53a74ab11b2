"""Studies on disk, one or many, to files on disk."""
