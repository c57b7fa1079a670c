"""The readers of models, programs and APKs, on files that each format's own tools wrote."""

import hashlib
import json
import struct
import subprocess
import zipfile
from dataclasses import asdict

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import artifacts
from tests.support.projects import COMMAND, phonerack
from workers.artifacts import apk
from workers.artifacts.detect import read_artifact
from workers.artifacts.instructions import feature_of, features_in
from workers.common.errors import UsageError

SKEL = "lib/arm64-v8a/libQnnHtpV79Skel.so"
SAMPLES = {
    "gguf": artifacts.gguf_model,
    "tflite": lambda: artifacts.tflite_model([(0, 2), ("MINE", 1)], soc="SM8750"),
    "litertlm": lambda: artifacts.litertlm_model(aux=True),
    "elf": artifacts.program,
    "apk": lambda: artifacts.signed(artifacts.apk(members={SKEL: "x" * 99})),
}
INSTRUCTIONS = {
    "asimddp": ["sdot v0.4s, v1.16b, v2.16b", "udot v0.2s, v1.8b, v2.4b[3]"],
    "i8mm": [
        "smmla v0.4s, v1.16b, v2.16b",
        "usmmla v0.4s, v1.16b, v2.16b",
        "usdot v0.4s, v1.16b, v2.16b",
        "sudot v0.4s, v1.16b, v2.4b[1]",
    ],
    "bf16": ["bfdot v0.4s, v1.8h, v2.8h", "bfmmla v0.4s, v1.8h, v2.8h", "bfmlalt v0.4s, v1.8h, v2.8h", "bfcvt h0, s1"],
    "asimdhp": [
        "fmla v0.8h, v1.8h, v2.8h",
        "fmul v0.4h, v1.4h, v2.h[1]",
        "fmla v0.8h, v1.8h, v2.h[7]",
        "fabs v0.8h, v1.8h",
    ],
    "fphp": ["fadd h0, h1, h2", "fmadd h0, h1, h2, h3", "fcmp h0, h1", "scvtf h0, w1", "fabs h0, h1"],
    "asimdfhm": ["fmlal v0.4s, v1.4h, v2.4h", "fmlal2 v0.4s, v1.4h, v2.4h"],
    "asimdrdm": ["sqrdmlah v0.4s, v1.4s, v2.4s"],
    "ilrcpc": ["ldapur x0, [x1]"],
    "sha3": ["eor3 v0.16b, v1.16b, v2.16b, v3.16b"],
    "paca": ["retaa"],
    "lrcpc": ["ldapr x0, [x1]"],
    "sme": ["smstart", "smstop sm"],
    "sve": ["ptrue p0.b", "sdot z0.s, z1.b, z2.b"],
    "atomics": ["ldadd w0, w1, [x2]", "casal x0, x1, [x2]"],
    None: [
        *("fmla v0.4s, v1.4s, v2.4s", "fmul v0.4s, v1.4s, v2.s[1]", "smull v0.8h, v1.8b, v2.8b", "fcvt s0, h1"),
        *("fcvtl v0.4s, v1.4h", "mla v0.8h, v1.8h, v2.h[1]", "ldr x0, [x1, x2]", "ldar x0, [x1]", "stlxr w0, x1, [x2]"),
        *(
            "fmov v0.4s, #1.0",
            "movi v0.4s, #1",
            "fcvtzs v0.4s, v1.4s, #3",
            "sshr v0.4s, v1.4s, #2",
            "nop",
            "paciasp",
            "ret",
            "fcvt h0, s1",
            "fcvt d0, h1",
            "dup v0.8h, w1",
        ),
    ],
}
with_a_file = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content)
        return read_artifact(tmp_path / "file")

    return read


def test_gguf(read):
    found = read(artifacts.gguf_model("IQ3_S", "gemma", tokens=90_000))  # more than one buffer of vocabulary
    assert (found.architecture, found.quantisation, found.licence, found.problems) == ("qwen3", "IQ3_S", "gemma", [])
    assert (found.parameters, found.context, found.tensor_types) == (8200, 4096, {"F32": 1, "IQ3_S": 1})


def test_tflite(read):
    found = read(artifacts.tflite_model([(7, 4), (150, 2), ("DISPATCH_OP", 1), (999, 1)], soc="SM8650"))
    listed = [(operator.name, operator.version) for operator in found.operators]
    assert listed == [("DISPATCH_OP", 1), ("EMBEDDING_LOOKUP", 4), ("GELU", 2), ("operator 999", 1)]
    assert (found.soc, found.subgraphs[0].nodes, found.problems) == ("SM8650", 4, [])


def test_a_compiled_tflite_is_whole_only_with_its_code_for_the_npu(read):
    model = artifacts.tflite_model([("DISPATCH_OP", 1)], options={"bytecode_offset": 4096, "bytecode_size": 900})
    assert [read(model.ljust(size, b"x")).truncated for size in (4995, 4996)] == [True, False]


def test_litertlm(read):
    generic, compiled = read(artifacts.litertlm_model()), read(artifacts.litertlm_model(aux=True, soc="SM8750"))
    assert (generic.has_aux, generic.soc, generic.problems) == (False, None, [])
    assert (compiled.has_aux, compiled.soc) == (True, "SM8750")
    assert [section.model_type for section in compiled.sections] == ["tf_lite_prefill_decode", "tf_lite_aux"]


def test_elf(read):
    source = "double cos(double); int main(int n, char **_) { return cos(n); }"
    found = read(artifacts.program(source, "-lm", "-Wl,-rpath,$ORIGIN/lib", compiler=artifacts.ARM_GCC))
    assert (found.machine, found.interpreter) == ("aarch64", "/lib/ld-linux-aarch64.so.1")
    assert ("libm.so.6" in found.needed, found.search_path, found.problems) == (True, ["$ORIGIN/lib"], [])


def test_each_instruction_gets_the_feature_that_it_needs(tmp_path):
    lines = [(feature, line) for feature, own in INSTRUCTIONS.items() for line in own]
    source = 'asm(".text\\n.ascii \\"HERE\\"\\n' + "\\n".join(line for _, line in lines) + '");'
    flags = (
        "-march=armv8.6-a+fp16+fp16fml+sha3+sve",
        "-Wa,-march=armv8.6-a+fp16+fp16fml+sha3+sve+sme",
        "-shared",
        "-nostdlib",
    )
    library = artifacts.program(
        source.replace(".text", ".arch armv8.6-a+fp16+fp16fml+sha3+sve+sme\\n.text"), *flags, compiler=artifacts.ARM_GCC
    )
    words = struct.unpack_from(f"<{len(lines)}I", library, library.index(b"HERE") + 4)
    assert [(feature_of(word), line) for word, (_, line) in zip(words, lines, strict=True)] == lines
    (tmp_path / "library").write_bytes(library)
    assert set(features_in(tmp_path / "library")) == set(INSTRUCTIONS) - {None}


def test_apk(read, tmp_path):
    settings = 'android:debuggable="true" android:extractNativeLibs="false"'
    found = read(
        artifacts.signed(artifacts.apk(version=7, application=settings, members={SKEL: "x", "lib/x86/a.so": ""}))
    )
    assert (found.package, found.version_code, found.launcher, found.debuggable) == (
        "org.example.app",
        7,
        ".Main",
        True,
    )
    assert (found.abis, found.libraries[SKEL]) == (["arm64-v8a", "x86"], hashlib.sha256(b"x").hexdigest())
    assert "cannot load libQnnHtpV79Skel.so" in found.problems[0]
    certificates = subprocess.check_output(
        ["apksigner", "verify", "--print-certs", tmp_path / "file"], text=True, timeout=60
    )
    assert f"SHA-256 digest: {found.signer}" in certificates
    plain = read(artifacts.apk(members={SKEL: "x"}))
    assert (plain.extracts_libraries, plain.signer, plain.problems) == (True, None, [])


@pytest.mark.parametrize("kind", SAMPLES)
@with_a_file
@given(share=st.floats(0, 1, exclude_max=True))
def test_a_file_cut_anywhere_has_a_problem(read, kind, share):
    whole = SAMPLES[kind]()
    found = read(whole[: int(share * (len(whole) - 4))])  # the last bytes may be padding
    assert found.problems
    assert found.truncated or found.format == "unknown"


@pytest.mark.parametrize("kind", SAMPLES)
@with_a_file
@given(data=st.data())
def test_damage_and_huge_sizes_never_escape_as_exceptions(read, kind, data):
    content = bytearray(SAMPLES[kind]())
    places = st.integers(8, min(len(content), 1200) - 8) | st.integers(len(content) - 400, len(content) - 8)
    for at, junk in data.draw(st.lists(st.tuples(places, st.binary(max_size=8) | st.just(b"\xff" * 7)), min_size=1)):
        content[at : at + len(junk)] = junk
    found = read(bytes(content))
    assert found.format in (kind, "zip")
    json.dumps(asdict(found), allow_nan=False)


@pytest.mark.parametrize("kind", SAMPLES)
@with_a_file
@given(junk=st.binary(min_size=200, max_size=600).filter(lambda junk: junk.count(0) < 20))
def test_random_bytes_after_the_magic_number_are_a_problem(read, kind, junk):
    assert read(SAMPLES[kind]()[:8] + junk).problems


@pytest.mark.parametrize(
    ("kind", "at", "value", "problem"),
    [
        ("gguf", 8, 2**60, "tensors, and the limit is"),
        ("gguf", 24, 2**40, "passes the limit of 128 MiB"),
        ("litertlm", 24, 2**60, "header would end at"),
        ("litertlm", 24, 31, "header would end at"),
        ("litertlm", 8, 9, "only version 1"),
    ],
)
def test_sizes_that_pass_a_limit_are_refused_in_a_large_file(tmp_path, kind, at, value, problem):
    with (tmp_path / "file").open("wb") as file:
        file.write(SAMPLES[kind]())
        file.truncate(3 << 30)
        file.seek(at)
        file.write(struct.pack("<Q", value))
    assert problem in read_artifact(tmp_path / "file").problems[0]


def test_a_zip_too_short_for_the_end_record_that_it_starts(read):
    assert read(b"PK\3\4PK\5\6" + bytes(8)).truncated


def test_an_apk_that_unpacks_past_the_limit_is_not_unpacked(read, monkeypatch):
    monkeypatch.setattr(apk, "MOST_LIBRARY_BYTES", 10)
    assert "of libraries" in read(artifacts.apk(members={SKEL: "x" * 11})).problems[0]


def test_what_is_no_model_at_all(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("a", "b")
    contents = {
        "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
        "web page": b"\n<!DOCTYPE html>",
        "empty": b"",
        "no APK": (tmp_path / "zip").read_bytes(),
    }
    for problem, content in contents.items():
        assert problem in read(content).problems[0]
    with pytest.raises(UsageError, match="not a plain file"):
        read_artifact(tmp_path)


def test_the_command(tmp_path):
    (tmp_path / "cut").write_bytes(artifacts.gguf_model()[:-100])
    done = phonerack("inspect", tmp_path / "cut", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["format"], found["licence"]) == (1, "gguf", "apache-2.0")
    assert "truncated" in found["problems"][0]
    (tmp_path / "whole").write_bytes(artifacts.litertlm_model(aux=True))
    done = phonerack("inspect", tmp_path / "whole", command=COMMAND)
    assert (done.returncode, "tf_lite_aux" in done.stdout) == (0, True)
