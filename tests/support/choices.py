"""Runs with several suites to choose from, made without running anything."""

import hashlib

from tests.support import views
from workers.runtimes.metrics import direction_of

SIZES = {"Q8": 800_000_000, "Q5": 550_000_000, "Q4": 450_000_000}
RATES = {("Q8", 2): 10, ("Q8", 4): 16, ("Q5", 2): 13, ("Q5", 4): 21, ("Q4", 2): 15, ("Q4", 4): 25}
PERPLEXITIES = {"Q8": 10.1, "Q5": 10.9, "Q4": 13.5}
_OWN_DIRECTIONS = {"gops": "higher", "score_percent": "higher", "word_error_percent": "lower"}


def file(name, size=1_000_000):
    return {"path": f"{name}.bin", "sha256": hashlib.sha256(name.encode()).hexdigest(), "size": SIZES.get(name, size)}


def measured(name, params, files=None, *, hot=0, **figures):
    """A figure is its samples, or one value that five samples gave. `files` has a file's name for each option."""
    more = {key: figures.pop(key) for key in list(figures) if key in views.CaseView.model_fields}
    metrics = {}
    for metric, given in figures.items():
        samples = given if isinstance(given, list) else [given] * 5
        throttled = [at < hot for at in range(len(samples))]
        steady = sorted(samples[hot:] or samples)
        better = _OWN_DIRECTIONS.get(metric) or direction_of(metric)
        metrics[metric] = {
            "value": steady[len(steady) // 2],
            "samples": samples,
            "throttled": throttled,
            "better": better,
        }
    head = {option: file(one) for option, one in (files or {}).items()}
    return views.case(name, None, params=params, metrics=metrics, files={"head": head}, **more)


def suite(name, cases, phone="s25", model=None, **more):
    return views.job(*cases, suite=name, phone=phone, device={"id": f"serial-{phone}", "model": model or phone}, **more)


def speed(rates=RATES, **more):
    cases = [
        measured(name, {"model": "m", "quant": quant, "threads": threads} | own, {"model": quant}, **figures)
        for (quant, threads), rate in rates.items()
        for memory in [{"peak_memory_mb": SIZES[quant] / 1e6 + 100 * threads}]
        for name, own, figures in (
            ("pp64", {"pp": 64}, {"prefill_tps": 50 * threads} | memory),
            ("tg32", {"tg": 32}, {"decode_tps": rate} | memory),
        )
    ]
    return suite("speed", cases, **more)


def quality(values=PERPLEXITIES, figures=None, **more):
    fixed = {"model": "m", "text": "wiki", "threads": 1, "context": 128}
    cases = [
        measured(
            "perplexity",
            fixed | {"quant": quant},
            {"model": quant, "text": "wiki"},
            perplexity=[value],
            **figures or {},
        )
        for quant, value in values.items()
    ]
    return suite("quality", cases, **more)


def run(*jobs, **more):
    return views.run(*jobs, base=None, **more)
