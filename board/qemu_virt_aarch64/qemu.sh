#!/bin/sh
# Boots an image in QEMU, with the console on standard input and output.
#
#   qemu.sh IMAGE PORT [QEMU ARGUMENT...]
#
# UDP PORT on 127.0.0.1 is forwarded to the device.
# From the environment:
#   CONFIG   the Microkit configuration that the image was built for
#   COUNTER  the boot counter's disk; none if unset or empty
#   RNG      "off" leaves out the entropy source
#   NETDEV   a QEMU network back end to use in place of the forwarded port
set -eu

# QEMU splits options at commas, unless they are doubled.
escaped() { printf '%s' "$1" | sed 's/,/,,/g'; }

image=$1
netdev=${NETDEV:-"user,ipv6=off,hostfwd=udp:127.0.0.1:$2-:7878"}
shift 2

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

exec qemu-system-aarch64 -machine virt,virtualization=on -cpu cortex-a53 -m 2G \
    -nodefaults -display none -serial mon:stdio \
    -global virtio-mmio.force-legacy=false \
    -device "loader,file=$(escaped "$image"),addr=0x70000000,cpu-num=0" \
    -netdev "$netdev,id=net" -device virtio-net-device,netdev=net,bus=virtio-mmio-bus.0 \
    "$@"
