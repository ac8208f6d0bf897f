"""Timed execution of commands in a copy of the recipe."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from espnet_plugins.config.loading import read_config

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]

# A proxy space that takes almost no time to train, with centroids of the usual size.
_MINIMAL_PROXY_CONFIG = {
    "word_embedding": "random",
    "caption_encoder_conf": {"hidden_size": 8, "output_size": 512},
    "max_epoch": 1,
}


@dataclass(frozen=True)
class CommandResult:
    """The resource usage and standard output of a command."""

    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the largest process
    stdout: str


@dataclass(frozen=True)
class CommandRunner:
    """Runs commands in `recipe_directory`, with this checkout's code.

    The keyword arguments of the `run_*` methods are environment variables.
    """

    recipe_directory: Path

    @classmethod
    def create(cls, recipe_directory: Path) -> Self:
        """Copy the recipe, and compile the package so that no command is timed compiling it."""
        shutil.copytree(
            REPOSITORY_ROOT / "egs2/clotho_cfsr",
            recipe_directory,
            ignore=shutil.ignore_patterns("data", "dump", "exp", "downloads"),
            dirs_exist_ok=True,
        )
        runner = cls(recipe_directory)
        runner.run_python("-m", "compileall", "-q", REPOSITORY_ROOT / "espnet_plugins")
        return runner

    def run_command(self, *command: object, **variables: object) -> CommandResult:
        """Run and measure a command. Exit if it fails; its stderr is in `benchmark.log`."""
        variables = {"PYTHONPATH": REPOSITORY_ROOT, "CFSR_PYTHON": sys.executable} | variables
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        arguments = list(map(str, command))
        log_path = self.recipe_directory / "benchmark.log"
        start_time = time.perf_counter()
        with (
            log_path.open("a") as log_file,
            subprocess.Popen(
                arguments,
                cwd=self.recipe_directory,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=log_file,
                text=True,
            ) as process,
        ):
            assert process.stdout
            stdout = process.stdout.read()
            # Unlike `Popen.wait`, `wait4` returns the process's resource usage.
            _, wait_status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(wait_status)
        if process.returncode:
            sys.exit(f"{' '.join(arguments)} exited with {process.returncode}; see {log_path}")
        return CommandResult(
            seconds=time.perf_counter() - start_time,
            cpu_seconds=usage.ru_utime + usage.ru_stime,
            peak_mb=usage.ru_maxrss / 1024,
            stdout=stdout,
        )

    def run_python(self, *arguments: object, **variables: object) -> CommandResult:
        """Run the Python interpreter with `arguments`."""
        return self.run_command(sys.executable, *arguments, **variables)

    def run_code(self, code: object, *arguments: object, **variables: object) -> CommandResult:
        """Run a string of Python code."""
        return self.run_python("-c", code, *arguments, **variables)

    def run_recipe(self, *arguments: object, **variables: object) -> CommandResult:
        """Run `run.sh` with `arguments`."""
        return self.run_command("./run.sh", *arguments, **variables)

    def run_cfsr(self, *arguments: object, **variables: object) -> CommandResult:
        """Run `cfsr` with `arguments`."""
        return self.run_python("-m", "espnet_plugins", *arguments, **variables)

    def run_worker(self, module_name: str, *arguments: object) -> Any:
        """Run a module of this package and return the JSON that it prints."""
        # `cfsr` enables transparent huge pages, so the baselines must have them too.
        result = self.run_python(
            "-m", f"benchmarks.speed.{module_name}", *arguments, THP_MEM_ALLOC_ENABLE=1
        )
        return json.loads(result.stdout)

    def train_captioner(self, tag: str, corpus: Path, config: dict[str, Any]) -> Path:
        """Run stages 1 to 7 with `config`, and return the new experiment directory."""
        config_path = self.recipe_directory / f"conf/{tag}.yaml"
        config_path.write_text(yaml.safe_dump(config))
        proxy_config_path = self.recipe_directory / "conf/minimal_proxy.yaml"
        proxy_config_path.write_text(yaml.safe_dump(_MINIMAL_PROXY_CONFIG))
        experiment_directory = self.recipe_directory / "exp" / tag
        shutil.rmtree(experiment_directory, ignore_errors=True)
        self.run_recipe(
            *("--corpus", corpus, "--tag", tag, "--stop_stage", 7),
            *("--config", config_path, "--proxy_config", proxy_config_path),
        )
        return experiment_directory

    def read_recipe_config(self, name: str) -> dict[str, Any]:
        """Read `conf/<name>.yaml`, merged over the configs that it extends."""
        return read_config(self.recipe_directory / f"conf/{name}.yaml")
