"""The index of an archive: an SQLite file of captions and tags, and text search in it."""
