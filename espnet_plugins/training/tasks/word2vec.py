"""The `word2vec` phase: initialization of the decoder's token embeddings from the captions."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.decoder import find_token_embedding
from espnet_plugins.models.registry import build_networks, strip_pretrained_weights
from espnet_plugins.text.tokenizer import Tokenizer
from espnet_plugins.training.checkpoints import write_weights
from espnet_plugins.training.dataset import ClipDataset
from espnet_plugins.training.trainer import derive_seed


def require_gensim() -> None:
    """Raise `CfsrError` if the optional dependency gensim is not installed."""
    if find_spec("gensim") is None:
        raise CfsrError(
            "a phase with `task: word2vec` requires gensim, which is not installed; install the "
            "`word2vec` extra by running `pip install -e '.[word2vec]'` in the repository"
        )


class Word2VecTask:
    """Trains gensim's CBOW model for `max_epoch` epochs. An interrupted run starts again."""

    input_names = ("captions",)

    @classmethod
    def train(cls, settings: CaptionerSettings, **derived_arguments: Any) -> None:
        """Train the embeddings, and save them as a state dict named `settings.inference_model`.

        Args:
            settings: The settings of the phase.
            derived_arguments: The same as for `CaptioningTask`.

        Raises:
            CfsrError: If gensim is not installed, or the decoder has no `nn.Embedding`.
        """
        require_gensim()
        from gensim.models import Word2Vec

        token_list = derived_arguments["token_list"]
        tokenizer = Tokenizer(token_list, derived_arguments["bpemodel"])
        dataset = ClipDataset(derived_arguments["train_data_path_and_name_and_type"])
        sentences = [
            [token_list[token_id] for token_id in tokenizer(caption)]
            for caption in dataset.get_all_captions()
        ]

        seed = derive_seed(settings.seed)
        torch.manual_seed(seed)
        _, decoder = build_networks(
            strip_pretrained_weights(settings.encoder),
            settings.decoder,
            derived_arguments["input_size"],
            len(token_list),
        )
        embedding_name, embedding = find_token_embedding(decoder)
        word_vectors = Word2Vec(
            sentences,
            vector_size=embedding.embedding_dim,
            min_count=1,
            epochs=settings.max_epoch,
            seed=seed,
            workers=1,  # the result is nondeterministic with more threads
        ).wv

        # Special tokens occur in no caption, and keep their random initialization.
        token_ids = torch.tensor([token_list.index(token) for token in word_vectors.index_to_key])
        vectors = torch.from_numpy(word_vectors.vectors)
        weight = embedding.weight.detach().index_copy(0, token_ids, vectors)
        output_path = Path(derived_arguments["output_dir"], str(settings.inference_model))
        write_weights(output_path, {f"decoder.{embedding_name}.weight": weight})
