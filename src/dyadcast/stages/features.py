"""Context features: time series of audio and transcript embeddings."""

from functools import cache
from pathlib import Path

import numpy as np

from dyadcast.config import AudioSettings
from dyadcast.corpus import Person, Source, TrackKey
from dyadcast.features.context import FeatureSeries
from dyadcast.features.sentences import load_sentence_model
from dyadcast.io.atomic import write_atomically
from dyadcast.io.audio import read_audio
from dyadcast.io.downloads import compute_sha256
from dyadcast.io.srt import read_srt
from dyadcast.io.video import Video
from dyadcast.runtime.device import choose_device
from dyadcast.runtime.progress import track_progress

_PATCHES_PER_BATCH = 64
_RESAMPLING_LOOK_AHEAD = 80  # samples


def embed_audio(
    source: Source, person: Person, out: Path, settings: AudioSettings, device: str = "auto"
) -> None:
    """Write the VGGish embeddings of the audio between the person's `start` and `end`.

    An embedding's timestamp is the time of the last sample that it depends on.
    """
    from dyadcast.features.vggish import PATCH_SAMPLES, SAMPLE_RATE, Vggish  # imports torch

    assert settings.weights
    network = Vggish(settings.weights, settings.relu, settings.pca, choose_device(device))
    start_times = Video(*source.files).file_start_times if len(source.files) > 1 else [0.0]
    audio = read_audio(source.files, SAMPLE_RATE, start_times)

    hop_samples = round(settings.hop_seconds * SAMPLE_RATE)
    first_sample = (person.start or 0) * SAMPLE_RATE
    last_sample = min(len(audio), (person.end or np.inf) * SAMPLE_RATE)
    end_samples = np.arange(0, last_sample + 1, hop_samples).astype(int)
    patch_offsets = np.arange(-PATCH_SAMPLES, 0) - _RESAMPLING_LOOK_AHEAD
    end_samples = end_samples[end_samples + patch_offsets[0] >= first_sample]

    embeddings = [np.empty((0, 128), np.float32)]
    with track_progress(f"Embedding the audio of {source.path.name}", len(end_samples)) as advance:
        for index in range(0, len(end_samples), _PATCHES_PER_BATCH):
            batch_ends = end_samples[index : index + _PATCHES_PER_BATCH]
            patches = audio[batch_ends[:, None] + patch_offsets]
            embeddings.append(network.embed_patches(patches))
            advance(len(patches))
    series = FeatureSeries(end_samples / SAMPLE_RATE, np.concatenate(embeddings))
    weights_sha256 = compute_sha256(settings.weights)
    series.save_npz(out, settings=settings.model_dump_json(), weights_sha256=weights_sha256)


def embed_transcripts(files: dict[TrackKey, Path], model: str, out: Path) -> None:
    """Write the utterance embeddings of each person's SRT file into the directory `out`.

    An embedding's timestamp is the end of its utterance. One call handles all files, since loading
    the sentence model `model` takes longer than embedding a transcript.
    """
    encoder = load_sentence_model(model)

    @cache  # partners often share a file
    def embed_file(path: Path) -> FeatureSeries:
        utterances = sorted(read_srt(path), key=lambda utterance: utterance.end)
        embeddings = encoder.encode([utterance.text for utterance in utterances])
        return FeatureSeries(np.array([utterance.end for utterance in utterances]), embeddings)

    with (
        write_atomically(out) as temporary_directory,
        track_progress("Embedding transcripts", len(files)) as advance,
    ):
        for key, path in files.items():
            embed_file(path).save_npz(temporary_directory / f"{key}.npz", model=model)
            advance(1)
