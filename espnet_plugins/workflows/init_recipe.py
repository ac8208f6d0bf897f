"""`cfsr init`: copy the recipe that ships with the package."""

import shutil
import sys
from pathlib import Path

import espnet_plugins
from espnet_plugins.errors import CfsrError

_RECIPE_FILE_PATTERNS = ("*.sh", "*.md", "conf/**/*.yaml", "local/*.sh")


def get_recipe_directory() -> Path:
    """Return the recipe inside the installed package, or in an editable install's checkout."""
    package_directory = Path(espnet_plugins.__file__).parent
    if (package_directory / "recipe").is_dir():
        return package_directory / "recipe"
    return package_directory.parent / "egs2" / "clotho_cfsr"


def copy_recipe(output_directory: Path) -> None:
    """Copy the recipe's scripts and configs to `output_directory`.

    Raises:
        CfsrError: If `output_directory` exists and is not an empty directory.
    """
    is_empty_directory = output_directory.is_dir() and not any(output_directory.iterdir())
    if output_directory.exists() and not is_empty_directory:
        raise CfsrError(
            f"{output_directory} exists and is not an empty directory; choose another path"
        )
    recipe_directory = get_recipe_directory()
    for pattern in _RECIPE_FILE_PATTERNS:
        for source_path in recipe_directory.glob(pattern):
            target_path = output_directory / source_path.relative_to(recipe_directory)
            target_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source_path, target_path)
            if target_path.suffix == ".sh":
                target_path.chmod(0o755)
    # With this file, run.sh finds the interpreter even if the virtual environment is not active.
    (output_directory / ".python").write_text(f"{sys.executable}\n", encoding="utf-8")
