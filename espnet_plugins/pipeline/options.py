"""The options of `run.sh`, and the paths that are derived from them."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from espnet_plugins.corpora.splits import TEST, VALID

CAPTIONER_STAGE = 7
DEMO_CORPUS_NAME = "demo"
CLOTHO_CORPUS_NAMES = ("clotho_v2", "clotho_v1")
_FINE_TUNING_CONFIG_PATH = Path("conf/fine_tune.yaml")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The command-line options, which `cfsr run --help` describes. None means not given.

    The field names are stored in `run.json`.
    """

    stage: int = 1
    stop_stage: int = 10
    corpus: str = "clotho_v2"  # the first --corpus, which provides validation and evaluation
    more_corpora: tuple[str, ...] = ()  # each further --corpus, used for training only
    layout: str | None = None
    skip_missing: bool = False
    config: Path | None = None
    proxy_config: Path | None = None
    init_model: str | None = None
    proxy_weight: float | None = None
    seed: int | None = None
    tag: str | None = None
    train_args: str = ""
    test_sets: tuple[str, ...] = (VALID, TEST)
    metrics: tuple[str, ...] | None = None
    sentence_model: str | None = None
    single_file_report: bool = False
    datadir: Path = Path("data")
    dumpdir: Path = Path("dump")
    expdir: Path = Path("exp")
    ngpu: int | None = None
    nj: int = min(os.cpu_count() or 1, 16)
    command: str = ""  # the whole command line, for provenance

    @property
    def stage_numbers(self) -> range:
        """The numbers of the stages to run."""
        return range(self.stage, self.stop_stage + 1)

    @property
    def starts_after_training(self) -> bool:
        """Whether the run only uses a trained captioner."""
        return self.stage > CAPTIONER_STAGE

    @property
    def config_path(self) -> Path:
        """The captioner's config: `--config`, or the default for fine-tuning or for the corpus."""
        if self.config is not None:
            return self.config
        if self.init_model is not None and _FINE_TUNING_CONFIG_PATH.exists():
            return _FINE_TUNING_CONFIG_PATH
        return Path("conf/demo.yaml" if self.corpus == DEMO_CORPUS_NAME else "conf/default.yaml")

    def get_proxy_config_path(self, path_in_config: str | None) -> Path:
        """Return `--proxy_config`, else the config's `proxy_config`, else the corpus's default."""
        if self.proxy_config is not None:
            return self.proxy_config
        if path_in_config:
            return Path(path_in_config)
        is_demo = self.corpus == DEMO_CORPUS_NAME
        return Path("conf/proxy_demo.yaml" if is_demo else "conf/proxy.yaml")

    @property
    def corpora(self) -> tuple[str, ...]:
        """The value of every `--corpus`, in order."""
        return (self.corpus, *self.more_corpora)

    @property
    def corpus_name(self) -> str:
        """The base names of all corpora, joined into one safe directory name."""
        base_names = (Path(corpus).resolve().name for corpus in self.corpora)
        return "+".join(re.sub(r"[^\w.-]+", "_", name) for name in base_names)

    @property
    def experiment_directory(self) -> Path:
        """`<expdir>/<tag>`."""
        return self.expdir / (self.tag or self._build_default_tag())

    def _build_default_tag(self) -> str:
        """Join the corpus name and each given option that defines a different experiment."""
        parts = [self.corpus_name]
        if self.config is not None:
            parts.append(self.config.stem)
        if self.proxy_config is not None:
            parts.append(self.proxy_config.stem)
        if self.init_model:
            parts.append(f"from_{get_model_name(Path(self.init_model))}")
        if self.proxy_weight is not None:
            parts.append(f"weight{self.proxy_weight:g}")
        if self.seed is not None:
            parts.append(f"seed{self.seed}")
        return "_".join(parts)


def get_model_name(model_path: Path) -> str:
    """Return the tag for `exp/<tag>/model.zip`, and the stem for any other path."""
    return model_path.resolve().parent.name if model_path.name == "model.zip" else model_path.stem
