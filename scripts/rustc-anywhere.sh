#!/bin/sh
# A RUSTC_WRAPPER that makes the output the same in every folder.
#
# Cargo salts a crate's symbols with its path, if that is outside the workspace as crates/ is. The
# symbols then decide the order of the code. This salts them with the package's name and version.
set -eu

rustc=$1
shift
for argument; do
    shift
    case $argument in
    metadata=*) argument=metadata=$CARGO_PKG_NAME-$CARGO_PKG_VERSION ;;
    esac
    set -- "$@" "$argument"
done
exec "$rustc" "$@" --remap-path-prefix "${CARGO_HOME:-$HOME/.cargo}=cargo" \
    --remap-path-prefix "${0%/scripts/*}=hydra"
