#!/bin/sh
# Boots an image, as scripts/qemu-common.sh and scripts/qemu-virt.sh describe.
set -eu
disk_slot=8 rng_slot=16
# shellcheck source=scripts/qemu-common.sh
. "$(dirname "$0")/../../scripts/qemu-common.sh"
# shellcheck source=scripts/qemu-virt.sh
. "$(dirname "$0")/../../scripts/qemu-virt.sh"

if [ -n "${FIRMWARE:-}" ]; then
    set -- -bios "$FIRMWARE" "$@"
else
    set -- -device "loader,file=$(escaped "$image"),addr=0x70000000,cpu-num=0" "$@"
fi
exec qemu-system-aarch64 -machine virt,virtualization=on -cpu cortex-a53 "$@"
