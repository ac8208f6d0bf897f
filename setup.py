"""Build the package with the recipe inside it, for `cfsr init`. Metadata is in pyproject.toml."""

from setuptools import find_packages, setup

RECIPE_PACKAGE = "espnet_plugins.recipe"

setup(
    packages=[*find_packages(include=["espnet_plugins*"]), RECIPE_PACKAGE],
    package_dir={"": ".", RECIPE_PACKAGE: "egs2/clotho_cfsr"},
    package_data={
        "espnet_plugins": ["py.typed"],
        "espnet_plugins.builtin_training.corpus": ["*.yaml"],
        "espnet_plugins.inference.loading": [
            "base.zip",
            "base_matcher.safetensors",
            "base_card.md",
        ],
        "espnet_plugins.metrics.java": ["*.java"],
        "espnet_plugins.report.html": ["templates/*"],
        "espnet_plugins.report.tables": ["*.csv"],
        "espnet_plugins.text": ["*.csv"],
        RECIPE_PACKAGE: ["*.sh", "*.md", "conf/**/*.yaml", "local/*.sh"],
    },
)
