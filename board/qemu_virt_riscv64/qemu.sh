#!/bin/sh
# Boots an image, as scripts/qemu-common.sh and scripts/qemu-virt.sh describe.
set -eu
disk_slot=6 rng_slot=7
# shellcheck source=scripts/qemu-common.sh
. "$(dirname "$0")/../../scripts/qemu-common.sh"
# shellcheck source=scripts/qemu-virt.sh
. "$(dirname "$0")/../../scripts/qemu-virt.sh"

# QEMU's own OpenSBI starts the kernel file. The loader then moves itself to where it was linked.
# The core has RV64GC and no more, and the timer follows the guest's clock, as a board's does.
exec qemu-system-riscv64 -machine virt -cpu rv64,zba=off,zbb=off,zbc=off,zbs=off -rtc clock=vm \
    -kernel "${FIRMWARE:-$image}" "$@"
