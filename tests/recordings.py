"""Sound in the forms that people save it in."""

import av
import numpy as np

FORMATS = [
    ("a.wav", "pcm_s16le", 16_000, "mono"),
    ("a b é.WAV", "pcm_s24le", 96_000, "stereo"),
    ("a.wav", "pcm_u8", 22_050, "mono"),
    ("a.wav", "pcm_s32le", 48_000, "mono"),
    ("a.wav", "pcm_f32le", 44_100, "stereo"),
    ("a.wav", "pcm_mulaw", 8000, "mono"),
    ("a.flac", "flac", 44_100, "stereo"),
    ("a.mp3", "libmp3lame", 44_100, "stereo"),
    ("a.ogg", "vorbis", 44_100, "stereo"),
    ("a.opus", "libopus", 48_000, "mono"),
    ("a.m4a", "aac", 44_100, "stereo"),
    ("a.mkv", "aac", 48_000, "stereo"),
    ("a.mp4", "aac", 48_000, "stereo"),
]


def encode(samples, samples_rate, path, codec, rate, layout):
    """An MP4 is a video, whose first track is its picture."""
    channels = np.tile(samples.astype(np.float32), (av.AudioLayout(layout).nb_channels, 1))
    frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
    frame.rate, frame.pts = samples_rate, 0
    with av.open(str(path), "w") as container:
        picture = container.add_stream("mpeg4", 1) if path.suffix == ".mp4" else None
        sound = container.add_stream(codec, rate, {"strict": "experimental"}, layout=layout)
        if picture:
            still = av.VideoFrame.from_ndarray(np.zeros((480, 640, 3), np.uint8))
            container.mux([*picture.encode(still), *picture.encode(None)])
        container.mux([*sound.encode(frame), *sound.encode(None)])
    return path
