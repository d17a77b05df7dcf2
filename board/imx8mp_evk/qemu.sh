#!/bin/sh
# Boots an image on QEMU 10's model of the board, as scripts/qemu-common.sh describes.
set -eu
# shellcheck source=scripts/qemu-common.sh
. "$(dirname "$0")/../../scripts/qemu-common.sh"

if [ -n "${COUNTER:-}" ]; then
    set -- -drive "if=sd,bus=1,format=raw,file=$(escaped "$COUNTER")" "$@"
fi

# -kernel starts the loader at EL2, and wants a device tree. Without the GIC's security extensions
# no interrupt reaches seL4. The console is the second serial port.
exec "$(dirname "$0")/../../scripts/qemu10.sh" qemu-system-aarch64 -machine imx8mp-evk -m 6G \
    -serial null -serial mon:stdio -global arm-gicv3.has-security-extensions=on \
    -kernel "$image" -dtb "$(dirname "$image")/empty.dtb" -nic "$netdev,id=net" "$@"
