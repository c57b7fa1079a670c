#!/bin/sh
# Unpacks Debian 12's adbd, mksh and toybox into .cache/adbd. Installs nothing and needs no root.
set -eu
target=$(cd "$(dirname "$0")/../.." && pwd)/.cache/adbd
[ -d "$target" ] && exit 0

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | head -n 1)
[ -n "$mirror" ] || { echo "get-adbd: this needs Debian 12, after apt-get update" >&2; exit 1; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"
mkdir -p lists/partial cache/archives/partial empty
for suite in bookworm bookworm-backports; do
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
done >sources.list
apt() {
  apt-get -qq -o Dir::Etc::sourcelist="$work/sources.list" -o Dir::Etc::sourceparts="$work/empty" \
    -o Dir::State::lists="$work/lists" -o Dir::Cache="$work/cache" -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
apt download -t bookworm-backports adbd android-libbase android-libboringssl android-libcutils \
  android-liblog libprotobuf32 libbrotli1 mksh toybox
for package in ./*.deb; do dpkg -x "$package" unpacked; done
mkdir -p "$(dirname "$target")"
mv unpacked "$target"
