#!/bin/sh
# Gets what seL4 needs, or says on standard output what is missing and how to get it.
#
#   setup.sh target   the Rust target
#   setup.sh image    that and the Microkit SDK
#   setup.sh run      those and QEMU
#
# The Makefile sets MICROKIT_SDK, SDK_CACHE, BOARD, MICROKIT_BOARD, CONFIG, RUST_TARGET, QEMU and
# QEMU_PACKAGE.
# HYDRA_OFFLINE=1 downloads and installs nothing. MICROKIT_MIRROR replaces the release's URL.
set -eu

version=2.3.0
release=${MICROKIT_MIRROR:-https://github.com/seL4/microkit/releases/download/$version}
target=$RUST_TARGET
status=0

has() { command -v "$1" >/dev/null 2>&1; }
online() { [ "${HYDRA_OFFLINE:-0}" = 0 ]; }

missing() {
    printf '  Why: %s\n  Fix: %s\n' "$1" "$2"
    status=1
}

# Runs a download for at most so many seconds, where the system can enforce that.
within() {
    if has timeout; then timeout "$@"; else shift && "$@"; fi
}

has_target() {
    [ -d "$(rustc --print target-libdir --target "$target" 2>/dev/null)" ]
}

need_target() {
    if ! has_target && online && has rustup; then
        within 120 rustup target add "$target" >&2 || true
    fi
    has_target || missing "the Rust target $target is not installed." "rustup target add $target"
}

# Prints why it failed, if it does. Nothing appears at $MICROKIT_SDK until the checksum has held.
download_sdk() (
    online || { echo "HYDRA_OFFLINE forbids a download" && exit 1; }
    has curl || { echo "curl is not installed" && exit 1; }
    expected=$(awk -v name="$tarball" '$2 == name { print $1 }' "$(dirname "$0")/sdk.sha256")
    [ -n "$expected" ] || { echo "there is no prebuilt SDK for this host" && exit 1; }
    scratch=$MICROKIT_SDK.partial.$$
    mkdir -p "$scratch" || { echo "$scratch cannot be made" && exit 1; }
    trap 'rm -rf "$scratch"' EXIT
    trap 'exit 1' INT TERM

    echo "Downloading the Microkit $version SDK to $MICROKIT_SDK" >&2
    error=$(curl --fail --location --silent --show-error --connect-timeout 10 \
        --speed-limit 10000 --speed-time 15 --max-time 900 \
        --output "$scratch/sdk.tar.gz" "$release/$tarball" 2>&1) ||
        { echo "the download failed ($error)" && exit 1; }
    actual=$(if has sha256sum; then sha256sum; else shasum -a 256; fi <"$scratch/sdk.tar.gz")
    [ "${actual%% *}" = "$expected" ] || { echo "the download has the wrong SHA-256" && exit 1; }
    { tar -xzf "$scratch/sdk.tar.gz" -C "$scratch" &&
        mv "$scratch/microkit-sdk-$version" "$MICROKIT_SDK"; } ||
        { echo "the download could not be unpacked" && exit 1; }
)

need_sdk() {
    host=$(uname -sm | sed 's/Linux /linux-/; s/Darwin /macos-/; s/x86_64/x86-64/; s/arm64/aarch64/')
    tarball=microkit-sdk-$version-$host.tar.gz
    fix="unpack $release/$tarball and set MICROKIT_SDK to its folder"

    if [ "$MICROKIT_SDK" = "$SDK_CACHE" ] && [ ! -e "$MICROKIT_SDK" ] && ! why=$(download_sdk); then
        missing "the Microkit SDK is not at $MICROKIT_SDK, and $why." "$fix"
    elif [ ! -x "$MICROKIT_SDK/bin/microkit" ]; then
        missing "$MICROKIT_SDK does not hold a Microkit SDK." "$fix"
    elif [ "$(cat "$MICROKIT_SDK/VERSION" 2>/dev/null)" != $version ]; then
        missing "the Microkit SDK at $MICROKIT_SDK is not version $version." "$fix"
    elif [ ! -d "$MICROKIT_SDK/board/$MICROKIT_BOARD/$CONFIG" ]; then
        missing "the Microkit SDK at $MICROKIT_SDK has no CONFIG=$CONFIG for $MICROKIT_BOARD." \
            "choose a folder name from $MICROKIT_SDK/board/$MICROKIT_BOARD"
    fi
}

# System packages are installed only for root, as in a container, and only if the rest is there.
need_qemu() {
    if ! has "$QEMU" && online && [ $status = 0 ] && [ "$(id -u)" = 0 ] && has apt-get; then
        echo "Installing QEMU" >&2
        { within 120 apt-get update -qq && DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "$QEMU_PACKAGE"; } >/dev/null || true
    fi
    "$QEMU" --version >/dev/null 2>&1 ||
        missing "$QEMU is not installed, or does not start." \
            "sudo apt-get install $QEMU_PACKAGE (on macOS: brew install qemu)"
    if [ $status = 0 ] && grep -qs qemu10.sh "board/$BOARD/qemu.sh"; then
        scripts/qemu10.sh "$QEMU" --version >/dev/null ||
            missing "$BOARD needs QEMU 10 or later." "install it; Debian 13 and Debian 12's backports have it"
    fi
}

report() {
    need_target
    [ "$1" = target ] || need_sdk
    [ "$1" != run ] || need_qemu
    return $status
}

advice=$(report "$1") || {
    printf 'seL4 WAS NOT RUN.\n%s\n' "$advice"
    exit 1
}
