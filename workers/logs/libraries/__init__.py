"""The failure lines of Android and of the libraries that several tools embed. A runtime adds its own."""

import re

from workers.logs.libraries import android, ggml, gpu, litert, qualcomm
from workers.logs.signatures import KINDS

# Within a kind, a line with advice of its own says more.
SIGNATURES = sorted(
    (*qualcomm.SIGNATURES, *gpu.SIGNATURES, *ggml.SIGNATURES, *litert.SIGNATURES, *android.SIGNATURES),
    key=lambda one: (list(KINDS).index(one.kind), not one.advice),
)
# Lines that show a fallback to the CPU, after which the program continues and exits 0.
FALLBACKS = [re.compile(text) for text in (*ggml.FALLBACKS, *litert.FALLBACKS)]
