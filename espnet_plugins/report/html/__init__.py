"""The offline HTML pages: an experiment's report, a comparison, and captioned recordings."""
