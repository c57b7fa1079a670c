"""Small real files, each written by its format's own tools."""

import functools
import io
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import flatbuffers
import gguf
import numpy
from flatbuffers import flexbuffers
from litert_lm_builder import litertlm_builder

from tests.support.helpers import require

FRAMEWORK = Path("/usr/share/android-framework-res/framework-res.apk")
ARM_GCC = "aarch64-linux-gnu-gcc"


def _in_a_folder(write):
    """The function fills a folder with a file called `out`, whose bytes are returned."""

    @functools.cache
    def wrapped(*arguments, **more):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), *arguments, **more)
            return Path(folder, "out").read_bytes()

    return wrapped


def _run(folder, *command):
    subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True, timeout=120)


@_in_a_folder
def gguf_model(folder, quant="Q4_0", licence="apache-2.0", tokens=50):
    writer, kind = gguf.GGUFWriter(folder / "out", "qwen3"), gguf.GGMLQuantizationType[quant]
    writer.add_license(licence)
    writer.add_context_length(4096)
    writer.add_token_list([f"token {number}" for number in range(tokens)])
    writer.add_token_scores([0.5] * tokens)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    writer.add_tensor("norm", numpy.ones(8, "float32"))
    writer.add_tensor("weight", numpy.ones((32, 256 // values * size), "uint8"), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def tflite_model(operators=((0, 1),), soc=None, weights=64, options=None):
    """`operators` are numbers or custom names, each with a version."""
    builder = flatbuffers.Builder()

    def table(**fields):
        builder.StartObject(8)
        for name, (kind, value) in fields.items():
            getattr(builder, f"Prepend{kind}Slot")(int(name[1:]), value, 0)
        return builder.EndObject()

    def link(offset):
        return "UOffsetTRelative", offset

    def vector(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return link(builder.EndVector())

    stamp = b"Qualcomm".ljust(124, b"\0") + (soc or "").encode().ljust(124, b"\0")
    buffers = [table(f0=link(builder.CreateByteVector(data))) for data in (bytes(weights), stamp)]
    metadata = [table(f0=link(builder.CreateString("LiteRtStamp")), f1=("Uint32", 1))] if soc else []
    codes = [
        table(f0=("Int8", 32), f1=link(builder.CreateString(code)), f2=("Int32", version))
        if isinstance(code, str)
        else table(f0=("Int8", min(code, 127)), f2=("Int32", version), f3=("Int32", code))
        for code, version in operators
    ]
    custom = {"f5": link(builder.CreateByteVector(bytes(flexbuffers.Dumps(options))))} if options else {}
    graph = table(f3=vector([table(**custom) for _ in operators]), f4=link(builder.CreateString("main")))
    model = table(f0=("Uint32", 3), f1=vector(codes), f2=vector([graph]), f4=vector(buffers), f6=vector(metadata))
    builder.Finish(model, file_identifier=b"TFL3")
    return bytes(builder.Output())


@_in_a_folder
def litertlm_model(folder, aux=False, soc=None):
    (folder / "part.tflite").write_bytes(tflite_model(soc=soc))
    builder, kinds = litertlm_builder.LitertLmFileBuilder(), litertlm_builder.TfLiteModelType
    for kind in [kinds.PREFILL_DECODE, kinds.AUX][: 1 + aux]:
        builder.add_tflite_model(str(folder / "part.tflite"), kind)
    with (folder / "out").open("wb") as file:
        builder.build(file)


@_in_a_folder
def program(folder, source="int main(void) { return 0; }", *flags, compiler="cc"):
    require(shutil.which(compiler), compiler)
    (folder / "main.c").write_text(source)
    _run(folder, compiler, "-O2", "main.c", *flags, "-o", "out")


@_in_a_folder
def _bare_apk(folder, package, version, application, outside):
    require(shutil.which("aapt") and FRAMEWORK.exists(), "Debian's aapt and android-framework-res")
    (folder / "AndroidManifest.xml").write_text(
        f"""<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="{package}"
          android:versionCode="{version}" android:versionName="1.{version}">
          <uses-sdk android:minSdkVersion="28"/>{outside}
          <application {application}>
            <activity android:name=".Settings"/>
            <activity android:name=".Main"><intent-filter>
              <action android:name="android.intent.action.MAIN"/>
              <category android:name="android.intent.category.LAUNCHER"/>
            </intent-filter></activity>
          </application>
        </manifest>"""
    )
    _run(folder, "aapt", "package", "-M", "AndroidManifest.xml", "-I", FRAMEWORK, "-F", "out")


def apk(package="org.example.app", script="", *, version=1, application="", tests=None, members=None):
    """`script` stands in for the app on a virtual phone. `tests` is the package that it instruments."""
    outside = f'<instrumentation android:name="org.example.Runner" android:targetPackage="{tests}"/>' if tests else ""
    data = io.BytesIO(_bare_apk(package, version, application, outside))
    with zipfile.ZipFile(data, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, content in {"assets/virtual.sh": script, **(members or {})}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return data.getvalue()


@_in_a_folder
def signed(folder, unsigned):
    require(shutil.which("apksigner") and shutil.which("openssl"), "apksigner and openssl")
    (folder / "out").write_bytes(unsigned)
    new_key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert"
    _run(folder, "openssl", *new_key.split())
    _run(folder, "openssl", "pkcs8", "-topk8", "-nocrypt", "-in", "key", "-outform", "DER", "-out", "key.pk8")
    _run(folder, "apksigner", "sign", "--key", "key.pk8", "--cert", "cert", "out")


def tflite_chain(*operators):
    """A model that LiteRT can run: elementwise operators, one after another, on 256 floats."""
    from ai_edge_litert import schema_py_generated as schema

    def table(kind, **fields):
        vars(made := getattr(schema, f"{kind}T")()).update(fields)
        return made

    codes, last = [getattr(schema.BuiltinOperator, name) for name in operators], len(operators)
    steps = [
        table("Operator", opcodeIndex=at, inputs=[at] * (2 if name in ("ADD", "MUL", "ATAN2") else 1), outputs=[at + 1])
        for at, name in enumerate(operators)
    ]
    tensors = [table("Tensor", name=f"t{at}", shape=[1, 256]) for at in range(last + 1)]
    graph = table("SubGraph", name="main", inputs=[0], outputs=[last], tensors=tensors, operators=steps)
    kinds = [table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)) for code in codes]
    model, builder = (
        table("Model", version=3, buffers=[table("Buffer")], subgraphs=[graph], operatorCodes=kinds),
        flatbuffers.Builder(),
    )
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
