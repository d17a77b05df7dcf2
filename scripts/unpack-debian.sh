#!/bin/sh
# Unpacks Debian packages into FOLDER without installing them. It needs apt, and no root.
#
#   unpack-debian.sh FOLDER SUITE ARCHITECTURE PACKAGE...
#
# apt checks them against Debian's keys. FOLDER appears only once it is whole.
set -eu

folder=$1 suite=$2 architecture=$3
shift 3
[ ! -d "$folder" ] || exit 0
[ "${HYDRA_OFFLINE:-0}" = 0 ] && command -v apt-get >/dev/null || exit 1

mkdir -p "$folder.partial.$$/lists/partial"
scratch=$(cd "$folder.partial.$$" && pwd)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $suite main" \
    >"$scratch/sources.list"

apt() {
    timeout 120 apt-get -qq -o Dir::Etc::sourcelist="$scratch/sources.list" -o Dir::Etc::sourceparts=- \
        -o Dir::State::lists="$scratch/lists" -o Dir::State::status=/dev/null \
        -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o APT::Sandbox::User="$(id -un)" \
        -o APT::Architecture="$architecture" -o APT::Architectures="$architecture" "$@"
}

(cd "$scratch" && apt update && apt download "$@")
for package in "$scratch"/*.deb; do
    dpkg-deb --extract "$package" "$scratch/root"
done
mv "$scratch/root" "$folder"
