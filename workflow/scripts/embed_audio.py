from pathlib import Path

from dyadcast.pipeline.worker import run_job
from dyadcast.stages import features
from dyadcast.stages.arguments import EmbedAudio


def embed_audio(arguments: EmbedAudio, output: Path) -> None:
    features.embed_audio(
        arguments.source, arguments.person, output, arguments.settings, arguments.device
    )


run_job(embed_audio)
