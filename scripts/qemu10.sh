#!/bin/sh
# Runs a program of QEMU 10 or later: the installed one, or else Debian 12's backport, which is
# unpacked into the cache and uses the libraries of the installed QEMU.
#
#   qemu10.sh PROGRAM [ARGUMENT...]
set -eu

program=$1
shift
major=$("$program" --version 2>/dev/null | sed -n '1s/.*version \([0-9]*\).*/\1/p')
[ "${major:-0}" -lt 10 ] || exec "$program" -audio none "$@"

root=$HOME/.cache/hydra/qemu-10
"$(dirname "$0")/unpack-debian.sh" "$root" bookworm-backports "$(dpkg --print-architecture 2>/dev/null)" \
    qemu-system-arm qemu-system-common qemu-system-data >&2 || {
    echo "QEMU 10 is not installed, and Debian's backport could not be had." >&2
    exit 1
}
QEMU_MODULE_DIR=$(echo "$root"/usr/lib/*-linux-gnu/qemu)
export QEMU_MODULE_DIR
exec "$root/usr/bin/$program" -L "$root/usr/share/qemu" -audio none "$@"
