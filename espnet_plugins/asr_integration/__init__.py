"""Use of this package's components and the proxy constraint in ESPnet's ASR task."""
