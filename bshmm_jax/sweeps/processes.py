"""One writer among the processes of a `jax.distributed` run."""

from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_writer() -> bool:
    return jax.process_index() == 0


def on_writer(action: Callable[[], bytes | None]) -> bytes:
    """Run `action` on process 0 alone, and give every process its bytes or its error.

    Every process must call this at the same place. Sharing the error keeps the others from waiting
    for ever on a writer that has stopped.
    """
    if jax.process_count() == 1:
        return action() or b""
    payload, failure = b"", None
    if is_writer():
        try:
            payload = action() or b""
        except (OSError, ValueError) as error:
            payload, failure = str(error).encode(), error
    # The length goes in two halves: without x64, JAX would truncate it to 32 bits.
    header = np.array([failure is not None, *divmod(len(payload), 2**30)], np.int32)
    failed, high, low = multihost_utils.broadcast_one_to_all(header).tolist()
    if size := high * 2**30 + low:
        buffer = np.frombuffer(payload, np.uint8) if is_writer() else np.zeros(size, np.uint8)
        payload = multihost_utils.broadcast_one_to_all(buffer).astype(np.uint8).tobytes()
    if failed:
        raise failure or ValueError(f"process 0 stopped: {payload.decode()}")
    return payload


def agreed(measure: Callable[[], int]) -> int:
    """Process 0's value of a number on which all must agree."""
    return int(on_writer(lambda: str(measure()).encode()))
