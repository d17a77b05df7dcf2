# shellcheck shell=sh
# The devices of both virt machines, after qemu-common.sh. $disk_slot and $rng_slot are virtio-mmio
# slots. Also from the environment:
#   RNG       "off" leaves out the entropy source
#   CONSOLE   a QEMU character device to use in place of standard input and output
#   FIRMWARE  a boot loader to start in place of the image, which the board's script sees to

case ${CONFIG:-} in
smp-*) set -- -smp 4 "$@" ;;
esac
if [ -n "${COUNTER:-}" ]; then
    set -- -drive "if=none,id=counter,format=raw,file=$(escaped "$COUNTER")" \
        -device "virtio-blk-device,drive=counter,bus=virtio-mmio-bus.${disk_slot:?}" "$@"
fi
if [ "${RNG:-}" != off ]; then
    set -- -device "virtio-rng-device,bus=virtio-mmio-bus.${rng_slot:?}" "$@"
fi
set -- -m 2G -serial "${CONSOLE:-mon:stdio}" -global virtio-mmio.force-legacy=false -device i6300esb,addr=1f \
    -netdev "${netdev:?},id=net" -device virtio-net-device,netdev=net,bus=virtio-mmio-bus.0 "$@"
