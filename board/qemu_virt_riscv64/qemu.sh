#!/bin/sh
# Boots an image, as scripts/qemu-common.sh and scripts/qemu-virt.sh describe. Also from the environment:
#   LINUX  the folder that `make linux` fills. That Linux then runs on two more harts, and has the console
set -eu
disk_slot=6 rng_slot=7
# shellcheck source=scripts/qemu-common.sh
. "$(dirname "$0")/../../scripts/qemu-common.sh"
# shellcheck source=scripts/qemu-virt.sh
. "$(dirname "$0")/../../scripts/qemu-virt.sh"

if [ -n "${LINUX:-}" ]; then
    # These are the addresses of linux/opensbi.dts and linux/linux.dts.
    for load in vmlinux:0x100000000 linux.dtb:0x107e00000 initramfs.cpio:0x108000000; do
        set -- "$@" -device "loader,file=$(escaped "$LINUX/${load%:*}"),addr=${load#*:},force-raw=on"
    done
    set -- "$@" -smp 3 -m 2306M -bios "$LINUX/opensbi.bin" -dtb "$LINUX/opensbi.dtb"
fi

# QEMU's own OpenSBI starts the kernel file. The loader then moves itself to where it was linked.
# The core has RV64GC and no more, and the timer follows the guest's clock, as a board's does.
exec qemu-system-riscv64 -machine virt -cpu rv64,zba=off,zbb=off,zbc=off,zbs=off -rtc clock=vm \
    -kernel "${FIRMWARE:-$image}" "$@"
