"""Request bodies that cost a server much memory: each route's valid body, with one part swollen."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tests.support.coordinator import measured, phone
from workers.protocol import VERSION, AttemptOutcome, File, Message, SampleValue, SensorSample, Tree

HOLE = "<hole>"


@dataclass(frozen=True)
class Body:
    """`fill` is given a number of bytes, and returns about that much JSON for the hole in `outline`."""

    route: str
    name: str
    outline: object
    fill: Callable[[int], str]

    def text(self, size: int) -> bytes:
        return json.dumps(self.outline).replace(json.dumps(HOLE), self.fill(size)).encode()


def listed(item: object, brackets: str = "[]", most: int = 10**9) -> Callable[[int], str]:
    """Each `#` in the item becomes its number."""
    text = item if isinstance(item, str) else json.dumps(item, separators=(",", ":"))

    def fill(size: int) -> str:
        count = min(most, size // (len(text.replace("#", "12345")) + 1))
        return brackets[0] + ",".join(text.replace("#", str(number)) for number in range(count)) + brackets[1]

    return fill


def repeated(character: str, last: str = "") -> Callable[[int], str]:
    return lambda size: f'"{character * (size // len(character.encode()))}{last}"'


FREE = {
    "numbers": listed("1"),
    "lists": listed("[]"),
    "objects": listed("{}"),
    "small objects": listed({"a": 0}),
    "nested lists": listed("[[[[[[[[]]]]]]]]"),
    "strings": listed('"#"'),
    "keys": listed('"#":1', "{}"),
}
TEXT = {
    "wide text": repeated("a", "\N{ROCKET}"),
    "DEL": repeated("\x7f"),
    "backslashes": repeated("\\\\"),
    "accents": repeated("é"),
}


def _with(outline: object, path: str) -> object:
    """A copy with the hole at that path."""
    copy = inner = json.loads(json.dumps(outline))
    *above, last = (int(key) if key.isdecimal() else key for key in path.split("."))
    for key in above:
        inner = inner[key]
    inner[last] = HOLE
    return copy


def largest_config(suites: int) -> str:
    """5,000 cells and 20,000 cases."""
    matrix, options = {"threads": list(range(1, 5000 // suites + 1))}, {"model": "m", "pp": [1, 2], "tg": [1, 2]}
    suite = json.dumps({"build": "tool", "runtime": "llama-bench", "matrix": matrix, "with": options})
    rest = "".join(f"  s{number}: *first\n" for number in range(1, suites))
    return f"models: {{m: {{path: tool.sh}}}}\nbuilds: {{tool: {{dir: .}}}}\nsuites:\n  s0: &first {suite}\n{rest}"


def largest_reports() -> Iterator[tuple[str, str, Message]]:
    """What a worker sends at the config's limits, written as tersely as it ever is."""
    result, route = measured(0, "a"), "/attempts/1/results"
    probes = [
        SensorSample(at_s=second, temperature_c=30, clocks_mhz=[900] * 3, caps_mhz=[900] * 3) for second in range(60)
    ]
    for cases, launches in ((20_000, 5), (2000, 200), (100, 1000)):
        samples = [SampleValue(launch=number, metric="gops", value=5) for number in range(launches)]
        case = result.cases[0].model_copy(update={"samples": samples})
        grown = {
            "cases": [case.model_copy(update={"name": f"case {number}"}) for number in range(cases)],
            "launches": [result.launches[0].model_copy(update={"trace": probes})] * launches,
        }
        yield route, f"{cases:,} cases of {launches:,} launches", result.model_copy(update=grown)
    tree = Tree(files=[File(path=str(number), sha256=f"{number:064}", size=1) for number in range(10_000)])
    yield "/attempts/1/finish", "10,000 files", AttemptOutcome(owner="a", status="done", tree=tree)


def bodies(submission: dict, json_routes: list[str]) -> Iterator[Body]:
    def swollen(route: str, outline: object, path: str, shapes: dict) -> Iterator[Body]:
        return (Body(route, f"{path}: {name}", _with(outline, path), fill) for name, fill in shapes.items())

    for route in json_routes:
        yield from (Body(route, name, HOLE, FREE[name]) for name in ("nested lists", "keys"))
    yield from swollen("/blobs/missing", {}, "hashes", FREE | {"hashes": listed(f'"{"0" * 64}"')})
    yield from swollen("/runs/1/pin", {"reason": "r"}, "suites", {name: FREE[name] for name in ("numbers", "strings")})
    yield from swollen("/projects", {"name": "p"}, "settings", {"keys": FREE["keys"]})

    cell = "suites.main.cells.0"
    least = {"build": "tool", "params": {}, "options": {}, "cases": [{"name": "c", "params": {}, "metrics": {}}]}
    cells = json.dumps({"index": HOLE, **least, "expect": {}}).replace(json.dumps(HOLE), "#")
    one_cell = {"runtime": "command", "phones": {}, "measure": {}, "cells": [json.loads(cells.replace("#", "0"))]}
    file = submission["builds"]["tool"]["sides"]["head"]["files"][0]
    for route in ("/runs", "/plans"):
        yield from swollen(route, submission, "suites.main.cells", {"cells": listed(cells), "wrong": listed("{}")})
        yield from swollen(route, submission, "suites", {"suites": listed(f'"#":{json.dumps(one_cell)}', "{}")})
        yield from swollen(route, submission, f"{cell}.cases", {"cases": listed(least["cases"][0] | {"name": "#"})})
    yield from swollen("/runs", submission, f"{cell}.params.n", FREE | TEXT)
    yield from swollen("/runs", submission, f"{cell}.expect", {"keys": FREE["keys"]})
    yield from swollen("/runs", submission, "phones", {"names": FREE["strings"]})
    yield from swollen("/runs", submission, "head.name", TEXT)
    yield from swollen("/runs", submission, "builds.tool.sides.head.files", {"files": listed(file | {"path": "#"})})

    result = measured(0, "a").model_dump(mode="json")
    case, route = result["cases"][0], "/attempts/1/results"
    samples = {
        "samples": listed({"launch": 0, "metric": "m", "value": 1}),
        "metrics": listed({"launch": 0, "metric": "#", "value": 1}),
        "wrong": listed("{}"),
    }
    yield from swollen(route, result, "cases.0.samples", samples)
    yield from swollen(route, result, "cases", {"cases": listed({"name": "#", "params": {}, "status": "passed"})})
    yield from swollen(route, result, "cases.0.checks", {"checks": listed(case["checks"][0])})
    yield from swollen(route, result, "cases.0.params.n", {name: FREE[name] for name in ("small objects", "lists")})
    yield from swollen(route, result, "cases.0.name", TEXT)
    yield from swollen(route, result, "launches", {"launches": listed(result["launches"][0])})
    yield from swollen(route, result, "launches.0.trace", {"probes": listed({"at_s": 1})})
    yield from swollen(route, result, "attached", {"blobs": listed('"YQ=="')})
    yield from swollen("/attempts/1/finish", {"owner": "a", "status": "error"}, "reason", TEXT)

    beat = {"version": VERSION, "phones": [phone().model_dump(mode="json")]}
    seen, route = {"adb_serial": "#", "state": "ready", "facts": {"id": "#", "model": "#"}}, "/workers/host/heartbeat"
    yield from swollen(route, beat, "phones", {"phones": listed(seen, most=2000), "too many": listed(seen)})
    yield from swollen(route, beat, "leases", {"leases": listed({"attempt": 1, "owner": "#"})})
    yield from swollen(route, beat, "tools", {"strings": FREE["strings"]})
    yield from swollen(route, beat, "phones.0.facts.model", {"wide text": TEXT["wide text"]})

    point = {"time": "2026-01-01T00:00:00Z", "samples": [1]}
    names = dict.fromkeys(("project", "suite", "build", "case", "metric", "phone"), "x")
    series = names | {"params": {}, "points": [point]}
    yield Body("/points", "series", HOLE, listed(series | {"case": "#"}, most=5000))
    many = json.dumps(point | {"commit": "#", "samples": HOLE}).replace(json.dumps(HOLE), listed("1.5")(400_000))
    yield from swollen("/points", [series], "0.points", {"samples": listed(many), "wrong": listed("{}")})
    yield from swollen("/points", [series], "0.params.n", {name: FREE[name] for name in ("small objects", "keys")})
