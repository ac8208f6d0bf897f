"""The recipe behind `run.sh`: its options, its ten stages and the artifacts that they build."""
