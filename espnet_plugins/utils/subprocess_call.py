"""Call a function in a new Python process, which releases all its resources when it returns."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.subprocesses import spawn_supervised


def call_in_subprocess[*Arguments, Result](
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    """Return `function(*arguments)`, computed in a child process. All three must be picklable.

    Unlike a `multiprocessing` worker, the child ends when this process is killed, and does not
    import the main module again.

    Raises:
        CfsrError: If `function` raises it, or the child exits without a result.
        OSError: If `function` raises it.
    """
    with TemporaryDirectory() as directory:
        path = Path(directory, "call.pickle")
        path.write_bytes(pickle.dumps((function, arguments)))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        command = [sys.executable, "-P", "-m", __name__, str(path)]
        with spawn_supervised(command, stdin=subprocess.DEVNULL, env=environment) as process:
            exit_code = process.wait()
        if exit_code != 0:
            raise CfsrError(f"a child process exited with code {exit_code}; see the messages above")
        result, error = pickle.loads(path.read_bytes())
    if error is not None:
        raise error
    return result


def _run_call(path: Path) -> None:
    """Replace the pickled call in `path` with its result and its error."""
    function, arguments = pickle.loads(path.read_bytes())
    try:
        outcome = pickle.dumps((function(*arguments), None))
    except (CfsrError, OSError) as error:
        outcome = pickle.dumps((None, error))
    path.write_bytes(outcome)


if __name__ == "__main__":
    _run_call(Path(sys.argv[1]))
