#!/bin/sh
# Builds the protection domains for $BOARD and $CONFIG, and copies them to FOLDER as NAME.elf.
# The Makefile sets those, and $FAMILY, $EXTENSIONS and $RUST_TARGET.
#
#   build-domains.sh FOLDER [hostile | bench]
#
# "hostile" adds the domains of tests/hostile, and "bench" those of bench as well.
set -eu

mkdir -p "$1"
out=$(cd "$1" && pwd)
MICROKIT_BOARD_DIR=$(cd "$MICROKIT_SDK/board/$MICROKIT_BOARD/$CONFIG" && pwd)
export MICROKIT_BOARD_DIR
# Flags meant for the host would replace the ones in pds/.cargo/config.toml.
unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
RUSTC_WRAPPER=$(pwd -P)/scripts/rustc-anywhere.sh
export RUSTC_WRAPPER CARGO_BUILD_TARGET="$RUST_TARGET"

# build GROUP [CARGO ARGUMENT...]: each group has its own flags, so it gets its own folders. Boards
# share their libraries.
build() {
    target=target/$BOARD/$CONFIG/$1
    export CARGO_BUILD_BUILD_DIR="$PWD/target/$1"
    shift
    cargo build --quiet --release --locked --target-dir "$target" "$@"
}

# tune NAME [EXTENSION...]: builds a domain with its own flags, for a core with those extensions.
tune() {
    name=$1 group=tuned-$1 flags=
    shift
    for extension; do
        group=$group-$extension flags="$flags'-Ctarget-feature=+$extension',"
    done
    build "$group" --package "$name" --config "$name/tuning.toml" --config "target.$RUST_TARGET.rustflags=[$flags]"
}

# collect NAME...: from the group that was built last.
collect() {
    for program; do
        cp "$target/$RUST_TARGET/release/$program" "$out/$program.elf"
    done
}

echo "Building the protection domains for $BOARD ($CONFIG)"
cd pds
tuned=
for description in */domain.toml; do
    name=${description%/*}
    if [ -f "$name/tuning.toml" ]; then
        # shellcheck disable=SC2086 # It is a list.
        tune "$name" $EXTENSIONS
        collect "$name"
        tuned="$tuned --exclude=$name"
    fi
done
# shellcheck disable=SC2086 # It is a list of options.
build plain --workspace $tuned --exclude hostile --exclude bench-domains --features "hydra-drivers/$FAMILY"
for description in */domain.toml; do
    [ -f "${description%/*}/tuning.toml" ] || collect "${description%/*}"
done
# It has no description, since it takes after the domain that it stands in for.
cp "$target/$RUST_TARGET/release/voter" "$out/hydra-voter.elf"
if [ -n "${2:-}" ]; then
    build plain --package hostile --package hydra-drivers --features "hydra-drivers/$FAMILY"
    for source in ../tests/hostile/src/bin/*.rs; do
        collect "$(basename "$source" .rs)"
    done
    # Attest as other cores need it.
    build plain --package attest
    cp "$target/$RUST_TARGET/release/attest" "$out/attest-plain.elf"
    for extension in $TESTED_EXTENSIONS; do
        tune attest "$extension"
        cp "$target/$RUST_TARGET/release/attest" "$out/attest-$extension.elf"
    done
fi
if [ "${2:-}" = bench ]; then
    build plain --package bench-domains --bin pacer
    collect pacer
    # shellcheck disable=SC2086 # It is two words.
    if ../scripts/unpack-debian.sh "$out/openssl" $OPENSSL_FROM libssl-dev; then
        cargo rustc --quiet --release --locked --target-dir "$target" --package bench-domains \
            --bin openssl -- -L "$(echo "$out"/openssl/usr/lib/*-linux-gnu)"
        collect openssl
    fi
fi
