"""Reads an Android package (APK): its manifest, its signer and its native libraries."""

import hashlib
import logging
import re
import struct
import zipfile
from dataclasses import dataclass, field

from workers.artifacts.bounded_reader import Artifact, Malformed, Window, as_text

MOST_LIBRARY_BYTES = 2 << 30
_MOST_MANIFEST, _MOST_DIRECTORY = 4 << 20, 12 << 20
_LIBRARY = re.compile(r"lib/([^/]+)/[^/]+\.so")
_ANDROID = {"android": "http://schemas.android.com/apk/res/android"}
_SIGNATURE_SCHEMES = (0xF05368C0, 0x7109871A)  # versions 3 and 2

logging.getLogger("pyaxmlparser").setLevel(logging.CRITICAL)  # errors are reported in `problems` instead


@dataclass
class Apk(Artifact):
    """What was read from an APK.

    `instruments` is the package that its instrumentation targets. `libraries` maps each native library's path to its
    SHA-256.
    """

    package: str | None = None
    version_code: int | None = None
    version_name: str | None = None
    min_sdk: int | None = None
    debuggable: bool = False
    signer: str | None = None
    launcher: str | None = None
    instrumentation: str | None = None
    instruments: str | None = None
    abis: list[str] = field(default_factory=list)
    extracts_libraries: bool | None = None
    libraries: dict[str, str] = field(default_factory=dict)

    @property
    def stranded_dsp_libraries(self) -> list[str]:
        """The DSP libraries that are not extracted at install. The DSP cannot load them from inside an APK."""
        names = (path.rpartition("/")[2] for path in self.libraries if self.extracts_libraries is False)
        return [name for name in names if re.search(r"[sS]kel\.so$|^libggml-htp-v", name)]


def read_apk(window: Window, found: Apk) -> None:
    directory_at = _find_directory(window)
    try:
        # The libraries are hashed whole, so this reads the file itself and not the window.
        with zipfile.ZipFile(window.file) as archive:
            _read_members(archive, found)
    except Malformed:
        raise
    except Exception as error:  # zipfile lets its decompressors' errors through
        raise Malformed(f"is a damaged zip archive: {as_text(str(error).encode())}") from error
    found.signer = _signer(window, directory_at)
    if stranded := found.stranded_dsp_libraries:
        found.problems.append(
            f"the DSP cannot load {stranded[0]}, because native libraries are not extracted at install:"
            " set useLegacyPackaging or extractNativeLibs to true"
        )


def _find_directory(window: Window) -> int:
    """Return the offset of the zip's central directory."""
    start = max(0, window.size - (1 << 16) - 22)
    tail = window.read(start, window.size - start)
    at = tail.rfind(b"PK\5\6", 0, max(0, len(tail) - 18))
    if at < 0:
        window.require(window.size + 22, "its table of contents, at the earliest,")
    size, offset = struct.unpack_from("<II", tail, at + 12)
    if size > _MOST_DIRECTORY or tail[at - 20 : at - 16] == b"PK\6\7":
        raise Malformed(f"is a Zip64 archive, or its table of contents passes the limit of {_MOST_DIRECTORY >> 20} MiB")
    return int(offset)


def _read_members(archive: zipfile.ZipFile, found: Apk) -> None:
    if "AndroidManifest.xml" not in archive.namelist():
        found.format = "zip"
        raise Malformed("is a zip archive with no AndroidManifest.xml at its top, so it is no APK")
    libraries = [info for info in archive.infolist() if _LIBRARY.fullmatch(info.filename)]
    manifest = archive.getinfo("AndroidManifest.xml")
    if manifest.file_size > _MOST_MANIFEST:
        raise Malformed(f"has a manifest of more than {_MOST_MANIFEST >> 20} MiB")
    if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in [manifest, *libraries]):
        raise Malformed("is compressed in a way that Android does not accept")
    with archive.open(manifest) as file:
        _describe(found, file.read(_MOST_MANIFEST))
    found.abis = sorted({as_text(info.filename.split("/")[1].encode()) for info in libraries})
    if sum(info.file_size for info in libraries) > MOST_LIBRARY_BYTES:
        raise Malformed(f"has more than {MOST_LIBRARY_BYTES >> 30} GiB of libraries")
    for info in libraries:
        with archive.open(info) as file:
            digest = hashlib.sha256()
            while chunk := file.read(1 << 20):
                digest.update(chunk)
        found.libraries[as_text(info.filename.encode())] = digest.hexdigest()


def _describe(found: Apk, data: bytes) -> None:
    """Fill in `found` from the binary AndroidManifest.xml."""
    from pyaxmlparser.axmlprinter import AXMLPrinter  # slow to load

    try:
        manifest = AXMLPrinter(data).get_xml_obj()
        manifest.xpath("/manifest")
    except Exception as error:  # the library's exceptions have no common base class
        raise Malformed("has a damaged manifest") from error

    def text(path: str, default: str | None = None) -> str | None:
        """The value at this XPath. None if it refers to a resource, or is missing and has no default."""
        value = next(iter(manifest.xpath(path, namespaces=_ANDROID)), default)
        return None if value is None or value.startswith("@") else as_text(value.encode())

    def number(path: str, default: str | None = None) -> int | None:
        value = text(path, default) or ""
        return int(value, 0) if re.fullmatch(r"0|[1-9]\d{0,9}|0x[\dA-F]{1,8}", value, re.A) else None

    found.package, found.version_name = text("@package"), text("@android:versionName")
    found.version_code, found.min_sdk = number("@android:versionCode", "0"), number("uses-sdk/@android:minSdkVersion")
    found.debuggable = text("application/@android:debuggable") == "true"
    extracts = text("application/@android:extractNativeLibs", "true")
    found.extracts_libraries = None if extracts is None else extracts == "true"
    found.instrumentation = text("instrumentation/@android:name")
    found.instruments = text("instrumentation/@android:targetPackage")
    found.launcher = text("application/*[*/category/@android:name='android.intent.category.LAUNCHER']/@android:name")
    if not found.package:
        raise Malformed("has a manifest with no package name")


def _signer(window: Window, directory_at: int) -> str | None:
    """The SHA-256 of the first signing certificate. None if the APK is unsigned, or has only a v1 signature."""
    if directory_at < 32 or window.read(directory_at - 16, 16) != b"APK Sig Block 42":
        return None
    at, blocks = directory_at - window.number("Q", directory_at - 24), {}
    for _ in range(100):
        if at + 12 > directory_at - 24:
            break
        blocks[window.number("I", at + 8)] = at + 12
        at += 8 + window.number("Q", at)
    start = next((blocks[scheme] for scheme in _SIGNATURE_SCHEMES if scheme in blocks), None)
    if start is None:
        return None
    # Each part is length-prefixed: the signer list, the first signer, its signed data, then digests and certificates.
    certificate_at = start + 12 + 4 + window.number("I", start + 12) + 4
    return hashlib.sha256(window.read(certificate_at + 4, min(window.number("I", certificate_at), 1 << 16))).hexdigest()
