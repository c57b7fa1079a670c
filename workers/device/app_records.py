"""On-phone records of the apps that Phonerack installed, so that any job or the phone can undo the installs.

installed/<package>   the hashes of the APKs that a job installs, each written before its install
kept/<package>.apk    the owner's APK, while `replace_installed` has put another in its place
apps/<package>        the hashes of APKs that Phonerack 0.1 installed and left
"""

from workers.device.adb_device import ROOT

INSTALLED, KEPT, LEFT = f"{ROOT}/installed", f"{ROOT}/kept", f"{ROOT}/apps"

# A record is deleted only after a successful undo: an install in progress or waiting at a prompt may yet succeed.
UNDO_INSTALLS = (
    f'for record in {INSTALLED}/*; do [ -s "$record" ] || continue; app=${{record##*/}};'
    ' file=$(pm path "$app" </dev/null | head -n 1);'
    ' [ -n "$file" ] && sum=$(sha256sum <"${file#package:}") || continue;'
    ' grep -qs "${sum%% *}" "$record" || continue;'
    f' if [ -f "{KEPT}/$app.apk" ]; then set -- install -r -t -d "{KEPT}/$app.apk"; else set -- uninstall "$app"; fi;'
    f' case "$(pm "$@" </dev/null 2>&1)" in *Success*) rm -f "$record" "{KEPT}/$app.apk" "{LEFT}/$app";; esac; done'
)
