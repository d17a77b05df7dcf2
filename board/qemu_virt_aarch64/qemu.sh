#!/bin/sh
# Boots an image, as scripts/qemu-common.sh describes. Also from the environment:
#   RNG       "off" leaves out the entropy source
#   FIRMWARE  a boot loader to start in place of the image
set -eu
# shellcheck source=scripts/qemu-common.sh
. "$(dirname "$0")/../../scripts/qemu-common.sh"

case ${CONFIG:-} in
smp-*) set -- -smp 4 "$@" ;;
esac
if [ -n "${COUNTER:-}" ]; then
    set -- -drive "if=none,id=counter,format=raw,file=$(escaped "$COUNTER")" \
        -device virtio-blk-device,drive=counter,bus=virtio-mmio-bus.8 "$@"
fi
if [ "${RNG:-}" != off ]; then
    set -- -device virtio-rng-device,bus=virtio-mmio-bus.16 "$@"
fi
if [ -n "${FIRMWARE:-}" ]; then
    set -- -bios "$FIRMWARE" "$@"
else
    set -- -device "loader,file=$(escaped "$image"),addr=0x70000000,cpu-num=0" "$@"
fi

exec qemu-system-aarch64 -machine virt,virtualization=on -cpu cortex-a53 -m 2G -serial mon:stdio \
    -global virtio-mmio.force-legacy=false \
    -netdev "$netdev,id=net" -device virtio-net-device,netdev=net,bus=virtio-mmio-bus.0 \
    "$@"
