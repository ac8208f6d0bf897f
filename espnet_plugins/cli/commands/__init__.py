"""The subcommands of `cfsr`.

Each module has `add_commands(commands)`, which sets `run` on its parsers to a function that takes
the parsed arguments and returns an exit code, or `None` for success.
"""
