"""Networks that map a caption to its embedding in the proxy space."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from espnet_plugins.config.constraints import FractionBelowOne, NonNegativeInt, PositiveInt
from espnet_plugins.config.registry import Registry
from espnet_plugins.config.schema import Precision
from espnet_plugins.nn.huggingface.sentence_encoder import SentenceEncoder
from espnet_plugins.nn.padding import apply_with_aligned_rows, pad_batch, pool_mean_plus_max
from espnet_plugins.nn.precision import use_precision
from espnet_plugins.nn.recurrent import build_step_linear, compute_lstm_step
from espnet_plugins.proxy.hashed_tfidf import HashedTfidfVectorizer
from espnet_plugins.proxy.word_vectors import read_word_vectors, require_known_words
from espnet_plugins.text.tokenizer import count_words
from espnet_plugins.text.word_segmentation import join_words

_MAX_WHITENING_CAPTIONS = 4096
_UNKNOWN_WORD_ID = -1  # the last row of `LstmCaptionEncoder.vectors`


class CaptionEncoder(nn.Module, ABC):
    """The base class of the networks that a proxy config's `caption_encoder` can name.

    The constructor receives the entries of `caption_encoder_conf` and two keyword arguments:

    - `word_vectors`: the directory that stage 4 wrote, with `words.txt` and `vectors.npy`, or None
      if `word_embedding` is null.
    - `captions`: all normalized training captions.

    Example:
        An encoder that averages trainable word embeddings. If it is in `my_encoder.py`, select it
        with `caption_encoder: my_encoder.BagOfWordsEncoder`.

        >>> class BagOfWordsEncoder(CaptionEncoder):
        ...     def __init__(self, word_vectors, captions, output_size=64):
        ...         super().__init__()
        ...         words = sorted({word for caption in captions for word in caption.split()})
        ...         self.word_ids = {word: index for index, word in enumerate(words, start=1)}
        ...         self.embedding = nn.Embedding(len(words) + 1, output_size)  # 0 is unknown
        ...
        ...     def forward(self, captions):
        ...         embeddings = []
        ...         for caption in captions:
        ...             ids = [self.word_ids.get(word, 0) for word in caption.split()]
        ...             embeddings.append(self.embedding.weight[ids].mean(0))
        ...         return torch.stack(embeddings)
        >>> encoder = BagOfWordsEncoder(word_vectors=None, captions=["a dog barks", "rain falls"])
        >>> encoder(["a dog howls", "rain"]).shape
        torch.Size([2, 64])
    """

    @abstractmethod
    def forward(self, captions: Sequence[str]) -> Tensor:
        """Embed normalized captions, whose words are separated by spaces.

        Returns:
            The embeddings, (len(captions), size), on the module's device.
        """


class LstmCaptionEncoder(CaptionEncoder):
    """The paper's encoder: fixed word vectors, an LSTM, a linear layer and the pooling of Eq. 2.

    Args:
        word_vectors: The directory that `write_word_vectors` wrote.
        captions: Unused.
        hidden_size: The size of the LSTM's state.
        output_size: The size of the proxy space.
        standardise: Whether to scale each dimension of the word vectors to mean 0 and variance 1.
        dropout_rate: The dropout probability of the word vectors.
        precision: The precision of the forward pass.
    """

    vectors: Tensor

    def __init__(
        self,
        word_vectors: Path,
        captions: Sequence[str],
        hidden_size: PositiveInt = 1024,
        output_size: PositiveInt = 512,
        standardise: bool = False,
        dropout_rate: FractionBelowOne = 0.0,
        precision: Precision = "auto",
    ) -> None:
        super().__init__()
        words, vectors = read_word_vectors(word_vectors)
        if standardise:
            vectors = (vectors - vectors.mean(0)) / vectors.std(0, correction=0).clamp(min=1e-6)
        unknown_vector = vectors.mean(0, keepdim=True)
        self.register_buffer("vectors", torch.cat([vectors, unknown_vector]), persistent=False)
        self.word_ids = {word: index for index, word in enumerate(words)}
        self.dropout_rate = dropout_rate
        self.precision = precision
        self.lstm = nn.LSTM(vectors.size(1), hidden_size)
        self.linear = nn.Linear(hidden_size, output_size)

    def forward(self, captions: Sequence[str]) -> Tensor:
        """Embed normalized captions as (len(captions), output_size)."""
        device = self.vectors.device
        padded_ids, lengths = pad_batch([self._look_up_words(caption) for caption in captions])
        packed_ids = pack_padded_sequence(
            padded_ids.to(device), lengths, batch_first=True, enforce_sorted=False
        )
        with use_precision(self.precision, device):
            outputs = apply_with_aligned_rows(self.linear, self._run_lstm(packed_ids)).float()
        packed_outputs = packed_ids._replace(data=outputs)
        return pool_mean_plus_max(*pad_packed_sequence(packed_outputs, batch_first=True))

    def _look_up_words(self, caption: str) -> Tensor:
        """Return the row of `vectors` for each word of `caption`."""
        return torch.tensor([self.word_ids.get(word, _UNKNOWN_WORD_ID) for word in caption.split()])

    def _run_lstm(self, packed_ids: PackedSequence) -> Tensor:
        """Return the hidden states in packed order, (total_words, hidden_size)."""
        word_ids = packed_ids.data
        inverse_indices = None
        if not self.training:  # without dropout, each distinct word needs only one projection
            word_ids, inverse_indices = word_ids.unique(return_inverse=True)
        inputs = F.dropout(self.vectors[word_ids], self.dropout_rate, self.training)

        input_weight, hidden_weight, input_bias, hidden_bias = self.lstm.parameters()
        project_inputs = build_step_linear(input_weight, input_bias + hidden_bias)
        input_gates = apply_with_aligned_rows(project_inputs, inputs)
        if inverse_indices is not None:
            input_gates = input_gates[inverse_indices]
        gates_by_step = input_gates.split(packed_ids.batch_sizes.tolist())

        project_hidden = build_step_linear(hidden_weight)
        hidden = inputs.new_zeros(1, self.lstm.hidden_size)
        cell = torch.zeros_like(hidden)
        hidden_states = []
        for step_gates in gates_by_step:
            active_count = len(step_gates)  # the captions that have not ended yet
            gates = step_gates + project_hidden(hidden[:active_count])
            hidden, cell = compute_lstm_step(gates, cell[:active_count])
            hidden_states.append(hidden)
        return torch.cat(hidden_states)


class SentenceCaptionEncoder(CaptionEncoder):
    """Concatenates a fine-tuned sentence model's whitened embedding with a hashed TF-IDF vector.

    The embedding captures semantic similarity, and the TF-IDF vector captures lexical overlap.

    Args:
        word_vectors: Unused.
        captions: The training captions, from which the whitening and the IDF are estimated.
        model: A Hugging Face model ID or a local directory.
        phrase_size: The size of the TF-IDF vector; 0 disables it.
        precision: The precision of the sentence model's forward pass.
    """

    mean: Tensor
    whitening: Tensor

    def __init__(
        self,
        word_vectors: Path | None,
        captions: Sequence[str],
        model: str,
        phrase_size: NonNegativeInt = 640,
        precision: Precision = "auto",
    ) -> None:
        super().__init__()
        self.precision = precision
        self.text_model = SentenceEncoder(model)
        require_known_words(self.text_model, model, list(count_words(captions)))
        self.text_model.network.get_input_embeddings().requires_grad_(False)
        self.tfidf = HashedTfidfVectorizer(captions, phrase_size) if phrase_size else None

        stride = math.ceil(len(captions) / _MAX_WHITENING_CAPTIONS)
        self.whitening_captions = captions[::stride]
        size = self.text_model.output_size
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("whitening", torch.zeros(size, size))

    def forward(self, captions: Sequence[str]) -> Tensor:
        """Embed normalized captions as (len(captions), sentence_size + phrase_size)."""
        if not self.whitening.any():  # neither fitted nor loaded from a checkpoint yet
            self._fit_whitening()
        embeddings = F.normalize((self._embed_sentences(captions) - self.mean) @ self.whitening)
        if self.tfidf is None:
            return embeddings
        return torch.cat([embeddings, self.tfidf(captions).to(embeddings)], 1)

    def _embed_sentences(self, captions: Sequence[str]) -> Tensor:
        """Return the sentence model's L2-normalized embeddings, before whitening."""
        self.text_model.eval()  # whitening would amplify dropout noise
        with use_precision(self.precision, self.mean.device):
            embeddings = self.text_model([join_words(caption.split()) for caption in captions])
        return F.normalize(embeddings.float())

    @torch.no_grad()
    def _fit_whitening(self) -> None:
        """Estimate `mean` and the PCA `whitening` matrix from `whitening_captions`."""
        embeddings = self._embed_sentences(self.whitening_captions)
        variances, components = torch.linalg.eigh(embeddings.T.cov())
        stds = variances.clamp(min=1e-12).sqrt()
        self.mean.copy_(embeddings.mean(0))
        # Adding the mean std keeps low-variance components, which are noise, from being amplified.
        self.whitening.copy_(components / (stds + stds.mean()))


CAPTION_ENCODERS = Registry(
    "caption_encoder",
    "espnet_plugins.proxy.caption_encoders:CaptionEncoder",
    {
        "lstm": "proxy.caption_encoders:LstmCaptionEncoder",
        "sentence": "proxy.caption_encoders:SentenceCaptionEncoder",
    },
    injected_arguments=("word_vectors", "captions"),
)
