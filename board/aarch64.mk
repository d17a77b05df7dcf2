# What the build and the tests need to know of AArch64.
export RUST_TARGET := aarch64-unknown-none
export QEMU := qemu-system-aarch64
export QEMU_PACKAGE := qemu-system-arm
export CROSS ?= aarch64-linux-gnu-
# Debian's U-Boot, which boots a card, and one that can check signatures too.
export STOCK_U_BOOT := /usr/lib/u-boot/qemu_arm64/u-boot.bin
export U_BOOT ?= $(STOCK_U_BOOT)
# The Debian suite and architecture whose OpenSSL `make bench` compares with.
export OPENSSL_FROM := bookworm arm64
# The tests run attest with each of these sets of extensions too.
export TESTED_EXTENSIONS :=
FAMILIES := virt imx8m meson
# `make lint` checks the MACs with each of these.
LINTED_EXTENSIONS := aes
# Real boards whose domains the tests need, with any extra ones.
TESTED_BOARDS := imx8mp_evk:hostile odroidc4:
# What they are built with.
TESTED_BOARDS_SETTINGS :=
# The folders that they look for under HYDRA_THIRD_PARTY.
export THIRD_PARTY_SYSTEMS := echo_server blk timer serial simple rust wordle
# The tests with these in their names are about another architecture.
FOREIGN_TESTS := on_riscv64
