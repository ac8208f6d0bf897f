"""Present scores and captions as tables and HTML pages."""
