"""Run the `cfsr` command as `python -m espnet_plugins`."""

import sys

from espnet_plugins.cli.main import run_console_script

if __name__ == "__main__":
    sys.exit(run_console_script())
