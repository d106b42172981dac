"""Load a sentence embedding model, which needs the optional extra `transcripts`."""

import os
from contextlib import suppress
from typing import Any

from dyadcast.errors import DyadcastError


def load_sentence_model(name: str) -> Any:
    """Load a model by its Hugging Face name or directory. It is cached, and runs no remote code."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise DyadcastError('Transcripts need an extra: uv pip install ".[transcripts]"') from None
    options: dict[str, Any] = {"device": "cpu", "trust_remote_code": False}
    # The cache comes first, so that a compute node needs no network access.
    with suppress(OSError, ValueError):
        return SentenceTransformer(name, local_files_only=True, **options)
    try:
        return SentenceTransformer(name, **options)
    except (OSError, ValueError) as error:
        raise DyadcastError(f"transcripts.model: cannot load {name}: {error}") from None
