# shellcheck shell=sh
# The start of each board's qemu.sh, which boots an image with the console on standard input and
# output.
#
#   qemu.sh IMAGE PORT [QEMU ARGUMENT...]
#
# UDP PORT on 127.0.0.1 is forwarded to the device.
# From the environment:
#   CONFIG    the Microkit configuration that the image was built for
#   IDENTITY  the device's identity.bin; by default the one beside the image, and none if empty
#   COUNTER   the disk or card with the boot counter; none if unset or empty
#   NETDEV    a QEMU network back end to use in place of the forwarded port

# QEMU splits options at commas, unless they are doubled.
escaped() { printf '%s' "$1" | sed 's/,/,,/g'; }

image=$1
# shellcheck disable=SC2034
netdev=${NETDEV:-"user,ipv6=off,hostfwd=udp:127.0.0.1:$2-:7878"}
shift 2

# This stands in for U-Boot's loading of the device's files.
identity=${IDENTITY-$(dirname "$image")/identity.bin}
if [ -n "$identity" ]; then
    address=$(sed -n 's/.* \(0x[0-9a-f]*\) identity\.bin .*/\1/p' "$(dirname "$image")/boot.cmd")
    set -- -device "loader,file=$(escaped "$identity"),addr=$address,force-raw=on" "$@"
    data=$(sed -n 's/.* \(data-[0-9a-f]*\.bin\) .*/\1/p' "$(dirname "$image")/boot.cmd")
    [ -z "$data" ] ||
        set -- -device "loader,file=$(escaped "$(dirname "$identity")/$data"),addr=$((address + 4096)),force-raw=on" "$@"
fi
set -- -nodefaults -display none "$@"
