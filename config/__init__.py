import storage.moved  # noqa: F401

VERSION = "0.2.0"
