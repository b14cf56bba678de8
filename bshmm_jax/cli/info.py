"""`bshmm info`."""

import platform

from bshmm_jax._version import VERSION


def info() -> None:
    """Show versions, devices and the back end in use."""
    import jax

    from bshmm_jax.kernels.native import library

    print(f"bshmm-jax {VERSION}, JAX {jax.__version__}, Python {platform.python_version()}")
    print(f"devices: {jax.device_count()} x {jax.devices()[0].device_kind}")
    if reason := library.absence():
        print(f"CPU back end: scans, since {reason}")
    else:
        print("CPU back end: native; BSHMM_NATIVE=0 gives the scans")
        vectors = (
            "AVX2 and FMA"
            if library.instructions() == "avx2"
            else f"128-bit, for any {platform.machine()}"
        )
        print(f"vector instructions: {vectors}\nthreads: {library.threads()}")
