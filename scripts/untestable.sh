#!/bin/sh
# Prints a line for each group of tests that this machine cannot run: the word in their names, and
# then what they lack. `untestable.sh simulator` leaves out those that need seL4 anyway.
set -u

has() { command -v "$1" >/dev/null 2>&1; }

has chromedriver || echo "chromium install chromium-driver"
has firefox || echo "firefox install firefox-esr"
[ -x "$POSTGRES_BIN/initdb" ] || echo "postgres install postgresql, or set POSTGRES_BIN. The other fleet tests ran on SQLite only"
{ has openssl && has curl; } || echo "openssl install openssl and curl"
has systemd-analyze || echo "systemd install systemd"
"$PYTHON" -c 'import socket; socket.socket(socket.AF_INET6).bind(("::1", 0))' 2>/dev/null ||
    echo "ipv6 loopback has no IPv6 address"
{ [ -x "$CHECKERS/ear" ] && [ -x "$CHECKERS/bin/ear-claims" ]; } || echo "veraison run make checkers"
for library in standardwebhooks openapi_spec_validator pycose; do
    "$CHECKERS/python/bin/python" -c "import $library" 2>/dev/null || echo "${library%%_*} run make checkers"
done
has pkcs11-tool || echo "pkcs11_tool install opensc"
has faketime || echo "faketime install faketime"
"$PYTHON" -c 'import jwt, cryptography' 2>/dev/null ||
    echo "pyjwt install python3-jwt and python3-cryptography, or set PYTHON"
[ "$1" = sel4 ] || exit 0

lacking=
for description in board/*/board.toml; do
    board=$(basename "$(dirname "$description")")
    grep -q "^architecture = \"$ARCHITECTURE\"" "$description" || continue
    [ -d "$MICROKIT_SDK/board/$board/release" ] || lacking="$lacking $board"
done
[ -z "$lacking" ] || echo "boards the SDK lacks$lacking"

"$(dirname "$0")/qemu10.sh" qemu-system-aarch64 --version >/dev/null 2>&1 ||
    echo "qemu10 QEMU 10 is not installed, and Debian's backport could not be had"

{ has mkimage && has dtc && has openssl && [ -f "$U_BOOT" ]; } ||
    echo "u_boot install u-boot-tools, device-tree-compiler and openssl, and have a U-Boot with RSA at $U_BOOT, or set U_BOOT"

{ has mkimage && has dtc && has openssl && [ -f "$STOCK_U_BOOT" ]; } ||
    echo "from_a_card install u-boot-tools, u-boot-qemu, device-tree-compiler and openssl"

has "${CROSS}gcc" || echo "in_c install gcc-$ARCHITECTURE-linux-gnu, or set CROSS"
{ has cpio && has dtc && has apt-get && riscv64-linux-gnu-gcc -print-file-name=crti.o 2>/dev/null | grep -q /; } ||
    echo "beside_linux it takes apt, cpio, device-tree-compiler, gcc-riscv64-linux-gnu and libc6-dev-riscv64-cross"
has ld.lld || echo "by_lld install lld"

for system in $THIRD_PARTY_SYSTEMS; do
    name=${system##*/}
    [ -f "${HYDRA_THIRD_PARTY:-}/$system/$name.system" ] ||
        echo "third_party::$name HYDRA_THIRD_PARTY names no folder with a build of $system (see docs/design/testing.md)"
done

for example in passive_server mr_prefill; do
    [ -d "$MICROKIT_EXAMPLES/$example" ] ||
        echo "sdk_example_$example $MICROKIT_EXAMPLES lacks it; set MICROKIT_EXAMPLES to the example folder of Microkit's source"
done
[ -d "$MICROKIT_SDK/board/$VIRT/debug" ] || echo "sdk_example the SDK has no debug configuration"
