"""The `cfsr` command line. Commands defer their heavy imports, so `--help` does not load torch."""
