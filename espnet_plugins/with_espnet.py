"""A replacement for `python` that registers this package's classes with ESPnet's ASR programs.

Pass it to the `--python` option of `asr.sh`, or run it directly:

    python -m espnet_plugins.with_espnet -m espnet2.bin.asr_train --config ...

Any other command line is forwarded to the Python interpreter unchanged.
"""

import importlib
import os
import sys

import espnet_plugins

_ASR_MODULE_PREFIX = "espnet2.bin.asr_"

if __name__ == "__mp_main__":  # multiprocessing imports this module again in each spawned worker
    espnet_plugins.register()
elif __name__ == "__main__":
    match sys.argv[1:]:
        case ["-m", "espnet2.bin.asr_train", *arguments]:
            from espnet_plugins.asr_integration.train import train_asr

            espnet_plugins.register()
            train_asr(arguments)
        case ["-m", module_name, *arguments] if module_name.startswith(_ASR_MODULE_PREFIX):
            espnet_plugins.register()
            sys.argv = [module_name, *arguments]
            # runpy would replace `__main__`, and spawned workers would then skip the registration.
            importlib.import_module(module_name).main()
        case arguments:
            os.execv(sys.executable, [sys.executable, *arguments])
