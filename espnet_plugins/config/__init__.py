"""Typed settings: their schema, validation, YAML loading, merging and component registries.

This module imports nothing, because `config.overrides` depends on ESPnet, which is slow to import.
"""
