"""Call a download function of `huggingface_hub` in a subprocess.

Usage: `python -P hub_worker.py '["<function name>", [<arguments>], {<options>}]'`

Print the downloaded path and exit with code 0, or print the error and exit with code 1.
"""

import json
import sys


def main() -> int:
    """Run the call that `sys.argv[1]` describes and return the exit code."""
    import huggingface_hub

    function_name, arguments, options = json.loads(sys.argv[1])
    try:
        path = getattr(huggingface_hub, function_name)(*arguments, **options)
    except Exception as error:  # The exceptions of huggingface_hub have no common base class.
        print(error)
        return 1
    print(path)
    return 0


if __name__ == "__main__":
    sys.exit(main())
