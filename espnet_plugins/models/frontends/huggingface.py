"""A frozen audio encoder from Hugging Face `transformers` as the frontend."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.config.constraints import PositiveInt
from espnet_plugins.downloads.huggingface import get_model_identity, resolve_model_directory
from espnet_plugins.errors import CfsrError
from espnet_plugins.migrations.frontend_weights import migrate_frontend_weights
from espnet_plugins.models.frontends.frozen import FrozenFrontend
from espnet_plugins.nn.huggingface.loading import load_pretrained, load_pretrained_model
from espnet_plugins.nn.huggingface.saved_names import get_saved_names
from espnet_plugins.nn.padding import pad_batch, unpad_batch

_AST_MODEL_TYPE = "audio-spectrogram-transformer"
_WHISPER_MODEL_TYPE = "whisper"
_EXTRACTOR_CLASS_NAMES = {
    _AST_MODEL_TYPE: "ASTFeatureExtractor",
    _WHISPER_MODEL_TYPE: "WhisperFeatureExtractor",
}
_AST_HOP_SECONDS = 0.01
_AST_PREFIX_TOKEN_COUNT = 2  # the classification and distillation tokens
_MIN_CLIP_SECONDS = 0.025  # one frame of AST's filter bank
_MISSING_MODEL_MESSAGE = "model must be a Hugging Face model name or a directory, got {!r}"


class PretrainedFrontend(FrozenFrontend):
    """Computes the last hidden states of AST or of Whisper's encoder.

    A clip that is longer than the model's input is split into equal windows. The state dict has
    the names of `save_pretrained`, because AST's internal names change between releases.

    Args:
        model: A Hugging Face model name or a local directory.
        pool: The number of consecutive frames that are averaged into one.
        architecture: The model's `config` and `extractor` as dictionaries. It replaces `model` in a
            trained model, which stores the weights.
        fs: The sample rate, which must be the model's if it is set. ESPnet's asr.sh passes it.

    Raises:
        CfsrError: If the model is not set, cannot be loaded or has an unsupported type, or if `fs`
            is not its sample rate.
    """

    def __init__(
        self,
        model: str | None = None,
        pool: PositiveInt = 1,
        architecture: dict[str, Any] | None = None,
        fs: int | str | None = None,
    ) -> None:
        super().__init__()
        if architecture is not None:
            network, self.extractor = _build_from_architecture(**architecture)
        elif model is not None:
            _validate_model_type(load_pretrained("AutoConfig", model).model_type)
            network = load_pretrained_model(model)
            self.extractor = load_pretrained("AutoFeatureExtractor", model)
        else:
            raise CfsrError(_MISSING_MODEL_MESSAGE.format(model))
        self.config = network.config
        self.pool = pool
        self.fs = self.extractor.sampling_rate
        if fs is not None and str(fs).lower() not in (str(self.fs), f"{self.fs / 1000:g}k"):
            raise CfsrError(f"fs must be {self.fs} Hz for {model}, got {fs}")
        if self.config.model_type == _WHISPER_MODEL_TYPE:
            self.network = network.encoder
            self._window_samples = self.extractor.n_samples
        else:
            self.network = network
            self._window_samples = round(self.extractor.max_length * _AST_HOP_SECONDS * self.fs)
            self._saved_names = get_saved_names(self.config)
            self.register_state_dict_post_hook(_use_saved_names)
            self.register_load_state_dict_pre_hook(_use_internal_names)
        self.network.requires_grad_(False)

    @classmethod
    def get_identity(cls, conf: Mapping[str, Any]) -> str:
        """Return the identity of `conf["model"]`, or raise a `CfsrError` if it is not set."""
        if not conf["model"]:
            raise CfsrError(_MISSING_MODEL_MESSAGE.format(conf["model"]))
        return get_model_identity(conf["model"])

    @classmethod
    def get_revision(cls, conf: Mapping[str, Any]) -> str | None:
        """Return the commit hash of a Hugging Face model, or None for a local directory."""
        if Path(conf["model"]).is_dir():
            return None
        return resolve_model_directory(conf["model"]).name

    def get_self_contained_conf(self) -> dict[str, Any]:
        """Return constructor arguments in which `architecture` replaces `model`."""
        config = json.loads(self.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        extractor = json.loads(self.extractor.to_json_string())
        return {"pool": self.pool, "architecture": {"config": config, "extractor": extractor}}

    def output_size(self) -> int:
        """Return the model's hidden size."""
        return self.config.hidden_size

    @torch.no_grad()
    def forward(self, input: Tensor, input_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map waveforms, (clips, samples), to features, (clips, frames, size), and lengths."""
        self.network.eval()  # a parent module's train() also reaches the frozen network
        waveforms = unpad_batch(input, input_lengths)
        return pad_batch([self._encode_clip(waveform) for waveform in waveforms])

    def _encode_clip(self, waveform: Tensor) -> Tensor:
        """Return the pooled features, (frames, size), of a waveform of any length."""
        missing_samples = math.ceil(_MIN_CLIP_SECONDS * self.fs) - len(waveform)
        if missing_samples > 0:
            waveform = F.pad(waveform, (0, missing_samples))
        windows = waveform.tensor_split(math.ceil(len(waveform) / self._window_samples))
        frames = torch.cat([self._encode_window(window) for window in windows])
        return F.avg_pool1d(frames.T, self.pool, ceil_mode=True).T

    def _encode_window(self, waveform: Tensor) -> Tensor:
        """Return the hidden states, (frames, size), of a waveform that fits the model's input."""
        inputs = self.extractor(waveform.cpu().numpy(), sampling_rate=self.fs, return_tensors="pt")
        spectrogram = inputs[self.extractor.model_input_names[0]].to(waveform.device)
        frames = self.network(spectrogram).last_hidden_state[0]
        config = self.config
        if config.model_type == _AST_MODEL_TYPE:
            # AST orders its patches by frequency band, then by time. Average over the bands.
            band_count = (config.num_mel_bins - config.patch_size) // config.frequency_stride + 1
            frames = frames[_AST_PREFIX_TOKEN_COUNT:].unflatten(0, (band_count, -1)).mean(0)
        # The extractor pads the waveform to the model's input length. Drop the padding's frames.
        return frames[: math.ceil(len(frames) * len(waveform) / self._window_samples)]


def _use_saved_names(
    frontend: PretrainedFrontend, state_dict: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Rename the network's weights in `state_dict`, in place, as `save_pretrained` does."""
    _rename_keys(state_dict, f"{prefix}network.", frontend._saved_names)


def _use_internal_names(
    frontend: PretrainedFrontend, state_dict: dict[str, Tensor], prefix: str, *_: Any
) -> None:
    """Invert `_use_saved_names`. The names in a checkpoint of release 0.2.0 are accepted too."""
    keys = [key for key in state_dict if key.startswith(prefix)]
    state_dict.update(migrate_frontend_weights({key: state_dict.pop(key) for key in keys}))
    internal_names = {saved_name: name for name, saved_name in frontend._saved_names.items()}
    _rename_keys(state_dict, f"{prefix}network.", internal_names)


def _rename_keys(state_dict: dict[str, Tensor], prefix: str, new_names: Mapping[str, str]) -> None:
    """Replace each key `prefix + name` of `state_dict` by `prefix + new_names[name]`."""
    for name, new_name in new_names.items():
        if prefix + name in state_dict:
            state_dict[prefix + new_name] = state_dict.pop(prefix + name)


def _validate_model_type(model_type: str) -> None:
    """Raise a `CfsrError` unless `model_type` is that of AST or Whisper."""
    if model_type not in _EXTRACTOR_CLASS_NAMES:
        raise CfsrError(
            f"model_type must be {' or '.join(_EXTRACTOR_CLASS_NAMES)}, got {model_type!r}; "
            "set model to an AST or Whisper model"
        )


def _build_from_architecture(config: dict[str, Any], extractor: dict[str, Any]) -> tuple[Any, Any]:
    """Return a randomly initialized network and its feature extractor, without any download."""
    import transformers  # slow to import

    _validate_model_type(config["model_type"])
    # The config comes from a model file, and a `*_implementation` key can name a remote kernel
    # that transformers would download and run.
    safe_config = {key: value for key, value in config.items() if "_implementation" not in key}
    network = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(**safe_config),
        trust_remote_code=False,
        attn_implementation="sdpa",
        dtype=torch.float32,
    )
    extractor_class = getattr(transformers, _EXTRACTOR_CLASS_NAMES[config["model_type"]])
    return network, extractor_class.from_dict(extractor)
