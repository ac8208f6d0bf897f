"""General-purpose helpers: files, hashes, locks, threads, subprocesses and progress bars."""
