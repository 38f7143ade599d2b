"""SpeexDSP's linear echo canceller and WebRTC's AEC3, both run offline in 10 ms frames."""

import ctypes
import ctypes.util
import functools
import importlib.util

import numpy as np
from scipy import signal
lazy from livekit import rtc

SPEEX_FILTER_DURATION = 0.256
# From speex_echo.h.
_SPEEX_ECHO_SET_SAMPLING_RATE = 24
_PCM_SCALE = 32768


def find_missing_peers() -> dict[str, str]:
    """Return the installation command of each peer that is absent."""
    missing = {}
    if not ctypes.util.find_library("speexdsp"):
        missing["SpeexDSP"] = "apt-get install libspeexdsp1"
    if not importlib.util.find_spec("livekit"):
        missing["AEC3"] = "pip install livekit"
    return missing


@functools.cache
def _load_speex() -> ctypes.CDLL:
    library = ctypes.CDLL(ctypes.util.find_library("speexdsp"))
    pointer = ctypes.c_void_p
    library.speex_echo_state_init.restype = pointer
    library.speex_echo_ctl.argtypes = pointer, ctypes.c_int, pointer
    library.speex_echo_cancellation.argtypes = pointer, pointer, pointer, pointer
    library.speex_echo_state_destroy.argtypes = (pointer,)
    return library


def convert_to_frames(sample_rate: int, *signals: np.ndarray) -> tuple[list[np.ndarray], float]:
    """Return each signal as int16 rows of 10 ms, and the common scale, which prevents clipping."""
    scale = (_PCM_SCALE - 1) / max(1.0, *(np.abs(values).max() for values in signals))
    frame_size = sample_rate // 100
    padded = (np.pad(values, (0, -len(values) % frame_size)) for values in signals)
    return [np.rint(v * scale).astype(np.int16).reshape(-1, frame_size) for v in padded], scale


def run_speex_frames(sample_rate: int, far_end: np.ndarray, microphone: np.ndarray) -> np.ndarray:
    """Cancel int16 frames. Each call passes precomputed addresses, the least overhead of ctypes."""
    library, output = _load_speex(), np.empty_like(microphone)
    taps = round(SPEEX_FILTER_DURATION * sample_rate)
    state = library.speex_echo_state_init(microphone.shape[1], taps)
    rate = ctypes.c_int(sample_rate)
    library.speex_echo_ctl(state, _SPEEX_ECHO_SET_SAMPLING_RATE, ctypes.byref(rate))
    cancel_frame = library.speex_echo_cancellation
    near, far, out = microphone.ctypes.data, far_end.ctypes.data, output.ctypes.data
    for offset in range(0, microphone.nbytes, microphone.strides[0]):
        cancel_frame(state, near + offset, far + offset, out + offset)
    library.speex_echo_state_destroy(state)
    return output


def run_speex(sample_rate: int, far_end: np.ndarray, microphone: np.ndarray) -> np.ndarray:
    frames, scale = convert_to_frames(sample_rate, far_end, microphone)
    return run_speex_frames(sample_rate, *frames).ravel()[: len(microphone)] / scale


def run_aec3(sample_rate: int, far_end: np.ndarray, microphone: np.ndarray) -> np.ndarray:
    """Return AEC3's output with its suppressor, advanced by its processing delay."""
    output = _run_aec3_delayed(sample_rate, far_end, microphone)
    delay = _measure_aec3_delay(sample_rate)
    return np.pad(output[delay:], (0, delay))


def _run_aec3_delayed(sample_rate: int, far_end: np.ndarray, microphone: np.ndarray) -> np.ndarray:
    module = rtc.AudioProcessingModule(echo_cancellation=True)
    frames, scale = convert_to_frames(sample_rate, far_end, microphone)
    output = []
    for pair in zip(*frames, strict=True):
        far, near = (rtc.AudioFrame(bytearray(v.tobytes()), sample_rate, 1, len(v)) for v in pair)
        module.process_reverse_stream(far)
        module.set_stream_delay_ms(0)
        module.process_stream(near)
        output.append(np.array(near.data, dtype=np.int16))
    return np.concatenate(output)[: len(microphone)] / scale


@functools.cache
def _measure_aec3_delay(sample_rate: int) -> int:
    noise = np.random.default_rng(0).normal(0, 0.1, sample_rate)
    output = _run_aec3_delayed(sample_rate, np.zeros(sample_rate), noise)
    return int(np.argmax(signal.correlate(output, noise)[sample_rate - 1 :]))


PEERS = {"SpeexDSP": run_speex, "AEC3": run_aec3}
