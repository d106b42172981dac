"""Synthetic motion, microphones and videos with known properties."""

import av
import numpy as np
from scipy import signal

RATE = 8000


def simulate_reach(times, start, seconds, pixels=300):
    """A minimum-jerk movement, the usual model of a reach. Returns its positions, its peak speed,
    and when it passes a tenth of that."""
    progress = ((times - start) / seconds).clip(0, 1)
    onset = start + seconds * (1 - np.sqrt(1 - np.sqrt(0.1))) / 2
    return (
        pixels * (10 * progress**3 - 15 * progress**4 + 6 * progress**5),
        1.875 * pixels / seconds,
        onset,
    )


def measure_peak_speed_and_onset(times, points):
    """The peak speed of (T, 2) points, and when they last passed a tenth of it before."""
    speed = np.hypot(*np.gradient(points, times, axis=0).T)
    row = np.flatnonzero(speed[: speed.argmax()] < speed.max() / 10)[-1]
    return speed.max(), np.interp(speed.max() / 10, speed[row : row + 2], times[row : row + 2])


def simulate_microphone(audio_samples, seed, noise=0.2):
    """Add sensor noise, and reverberation with as much energy as the direct signal."""
    rng = np.random.default_rng(seed)
    echoes = rng.normal(size=RATE // 2) * np.geomspace(1, 0.001, RATE // 2)
    echoes /= np.linalg.norm(echoes)
    echoes[0] = 1
    wet = signal.oaconvolve(audio_samples, echoes.astype(np.float32))[: len(audio_samples)]
    return ((wet / wet.std() + noise * rng.standard_normal(len(wet), np.float32)) / 20).astype("f4")


def write_video_with_audio(path, images, rate, audio_samples=None, **metadata):
    """A video with mono audio at 8 kHz."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        container.metadata.update(metadata)
        video = container.add_stream("libx264", rate, {"preset": "ultrafast"})
        video.codec_context.height, video.codec_context.width = images[0].shape[:2]
        audio = None if audio_samples is None else container.add_stream("aac", RATE, layout="mono")
        for image in images:
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(video.encode())
        if audio:
            frame = av.AudioFrame.from_ndarray(np.float32(audio_samples)[None], "fltp", "mono")
            frame.sample_rate, frame.pts = RATE, 0
            container.mux(audio.encode(frame))
            container.mux(audio.encode())
    return path


def create_black_frames(frames, side=32):
    return np.zeros((frames, side, side, 3), np.uint8)
