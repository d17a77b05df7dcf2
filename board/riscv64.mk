# What the build and the tests need to know of RISC-V. aarch64.mk explains each.
export RUST_TARGET := riscv64gc-unknown-none-elf
export QEMU := qemu-system-riscv64
export QEMU_PACKAGE := qemu-system-misc
export CROSS ?= riscv64-linux-gnu-
export STOCK_U_BOOT := /usr/lib/u-boot/qemu-riscv64_smode/u-boot.bin
# Debian's has no RSA. docs/guides/verified-boot.md says how to build one that has.
export U_BOOT ?= $(HOME)/.cache/hydra/u-boot-riscv64.bin
export OPENSSL_FROM := sid riscv64
export TESTED_EXTENSIONS := zbb zknh
FAMILIES := virt-riscv jh7110
LINTED_EXTENSIONS := zbb zknh
TESTED_BOARDS := star64:
# No test boots it, and its extensions would have every library built again.
TESTED_BOARDS_SETTINGS := EXTENSIONS=
export THIRD_PARTY_SYSTEMS := $(addprefix riscv64/,echo_server blk timer serial)
FOREIGN_TESTS := on_aarch64 ethernet:: qemu10
