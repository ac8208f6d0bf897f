"""The stages of `run.sh`. Each module defines a stage and the artifacts that it builds."""
