"""Multi-step commands that run outside `run.sh`: `cfsr evaluate`, `cfsr proxy` and `cfsr init`."""
