#!/bin/sh
# Adds the domains in PROGRAMS, built for $BOARD and $CONFIG, to the kit in FOLDER.
#
#   pack-kit.sh PROGRAMS FOLDER
set -eu

domains=$2/domains/$BOARD/$CONFIG
mkdir -p "$domains" "$2/scripts" "$2/include"
for description in pds/*/domain.toml; do
    name=$(basename "$(dirname "$description")")
    if grep -q '^\[integrated\]' "$description"; then
        cp "$1/$name.elf" "$domains/hydra-$name.elf"
    fi
done
cp "$1/hydra-voter.elf" "$domains"
cp -R board docs examples "$2"
cp scripts/qemu-common.sh scripts/qemu-virt.sh scripts/qemu10.sh scripts/unpack-debian.sh "$2/scripts"
cp crates/client/app/hydra_app.h crates/client/channel/hydra.h crates/client/vault-client/hydra_vault.h "$2/include"
sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml >"$2/VERSION"

# In the checkout, these crates take their settings from the workspace. In the kit they stand alone.
for crate in crates/client/app crates/client/channel crates/platform/ring crates/client/vault-client; do
    name=$(basename "$crate")
    mkdir -p "$2/rust/hydra-$name"
    cp -R "$crate/src" "$2/rust/hydra-$name"
    printf '[package]\nname = "hydra-%s"\nversion = "%s"\nedition = "2024"\n' "$name" "$(cat "$2/VERSION")" \
        >"$2/rust/hydra-$name/Cargo.toml"
done
printf '\n[dependencies]\nhydra-ring = { path = "../hydra-ring" }\n' >>"$2/rust/hydra-channel/Cargo.toml"
