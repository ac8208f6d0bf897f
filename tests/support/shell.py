"""Run shell commands as a user would."""

import os
import subprocess


def run_shell(command, cwd, check=True, **variables):
    """Run `command` in bash with `variables` added to the environment, and return the process."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    process = subprocess.run(
        ["bash", "-euc", command], cwd=cwd, env=environment, capture_output=True, text=True
    )
    if check:
        assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-4000:]
    return process
