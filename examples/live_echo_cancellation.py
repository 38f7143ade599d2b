"""Cancel echo inside an audio callback.

`process_audio` has the signature of a `sounddevice.Stream` callback. With a sound device, run it as

    with sounddevice.Stream(SAMPLE_RATE, BLOCK_LENGTH, channels=1, callback=process_audio): ...

Here a simulated room calls it instead, with 120 ms of buffering between loudspeaker and microphone.
"""

import queue

import numpy as np
from scipy import signal

import streamfit

SAMPLE_RATE = 16_000
BLOCK_LENGTH = 160

# The network thread of a call fills the first queue, and sends what is in the second.
received_blocks, cleaned_blocks = queue.SimpleQueue(), queue.SimpleQueue()
canceller = streamfit.EchoCanceller(SAMPLE_RATE)
# Compile before the stream starts: a callback cannot wait for the compiler.
streamfit.precompile(canceller)


def process_audio(microphone, loudspeaker, frame_count, time, status):
    far_end = np.zeros(frame_count) if received_blocks.empty() else received_blocks.get()
    loudspeaker[:, 0] = far_end
    # Pass exactly what is played, silence included, so that the two signals stay in step.
    cleaned_blocks.put(canceller.process(far_end, microphone[:, 0]).error)


def simulate_stream(callback, block_count):
    """Call `callback` as a duplex stream in a room would. Return the microphone's signal."""
    rng = np.random.default_rng(0)
    reverberation = rng.normal(0, 0.02, 1600) * np.exp(-np.arange(1600) / 250)
    # A block is recorded before it is played, so that the path needs one block less of delay.
    path = np.r_[np.zeros(round(0.12 * SAMPLE_RATE) - BLOCK_LENGTH), 0.5, reverberation]
    recorded = rng.normal(0, 1e-4, (block_count + 1) * BLOCK_LENGTH + len(path))
    loudspeaker = np.zeros((BLOCK_LENGTH, 1), np.float32)
    for start in range(0, block_count * BLOCK_LENGTH, BLOCK_LENGTH):
        microphone = recorded[start : start + BLOCK_LENGTH, None].astype(np.float32)
        callback(microphone, loudspeaker, BLOCK_LENGTH, None, None)
        echo = np.convolve(loudspeaker[:, 0], path)
        recorded[start + BLOCK_LENGTH :][: len(echo)] += echo
    return recorded[: block_count * BLOCK_LENGTH]


seconds = np.arange(6 * SAMPLE_RATE) / SAMPLE_RATE
noise = signal.lfilter([0.03], [1, -0.9], np.random.default_rng(1).normal(size=len(seconds)))
for block in (noise * np.sin(2 * np.pi * 2 * seconds) ** 2).reshape(-1, BLOCK_LENGTH):
    received_blocks.put(block)

before = simulate_stream(process_audio, received_blocks.qsize())
after = np.concatenate([cleaned_blocks.get() for _ in range(cleaned_blocks.qsize())])
erle = 20 * np.log10(before[-SAMPLE_RATE:].std() / after[-SAMPLE_RATE:].std())
print(f"delay {1000 * canceller.delay:.0f} ms")
print(f"latency {1000 * canceller.latency / SAMPLE_RATE:.1f} ms")
print(f"ERLE in the last second {erle:.1f} dB")
