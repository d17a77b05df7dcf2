#!/bin/sh
# Boots an image on QEMU 10's model of the board, as scripts/qemu-common.sh describes. QEMU 7.2 does
# not let a domain read the counter, unless the kernel also lets it set the timer.
set -eu
# shellcheck source=scripts/qemu-common.sh
. "$(dirname "$0")/../../scripts/qemu-common.sh"

# This stands in for U-Boot's seed. A reset in QEMU gets the same seed again.
seed=$(sed -n 's/^mw\.q \(0x[0-9a-f]*\) 0 .*/\1/p' "$(dirname "$image")/boot.cmd")
for word in $({ printf HYDRASD1 && head -c 64 /dev/urandom; } | od -An -v -tx8); do
    set -- -device "loader,addr=$seed,data=0x$word,data-len=8" "$@"
    seed=$((seed + 8))
done

# -kernel starts the loader at EL2, and wants a device tree. Without the security extensions no
# interrupt reaches seL4. The board's Ethernet port is the fourth controller's.
exec "$(dirname "$0")/../../scripts/qemu10.sh" qemu-system-aarch64 \
    -machine xlnx-zcu102,virtualization=on,secure=on -m 4G \
    -serial "${CONSOLE:-mon:stdio}" -kernel "$image" -dtb "$(dirname "$image")/empty.dtb" \
    -nic hubport,hubid=0 -nic hubport,hubid=1 -nic hubport,hubid=2 -nic "$netdev,id=net" "$@"
