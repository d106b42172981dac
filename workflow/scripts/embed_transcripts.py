from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import features
from dyadcast.stages.arguments import EmbedTranscripts


def embed_transcripts(arguments: EmbedTranscripts, output: Path) -> None:
    features.embed_transcripts(dict(arguments.files), arguments.model, output)


run_job(embed_transcripts)
