#!/bin/sh
# Adds the domains in PROGRAMS, built for $BOARD and $CONFIG, to the kit in FOLDER.
#
#   pack-kit.sh PROGRAMS FOLDER
set -eu

domains=$2/domains/$BOARD/$CONFIG
mkdir -p "$domains" "$2/scripts" "$2/include"
for name in attest console copier driver fault-handler net ticker; do
    cp "$1/$name.elf" "$domains/hydra-$name.elf"
done
cp -R board docs examples "$2"
cp scripts/qemu-common.sh scripts/qemu10.sh scripts/unpack-debian.sh "$2/scripts"
cp crates/channel/hydra.h "$2/include"
sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml >"$2/VERSION"
