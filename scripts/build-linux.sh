#!/bin/sh
# Fills FOLDER with all that runs beside seL4 in docs/guides/linux.md: Debian's OpenSBI and kernel, both
# device trees, and an initramfs with the PKCS #11 module, hydra-tee, OpenSSL and OpenSC.
#
#   build-linux.sh FOLDER [tests]
#
# "tests" adds tests/guest, and SoftHSM to compare with.
set -eu

mkdir -p "$1"
out=$(cd "$1" && pwd) trees=board/qemu_virt_riscv64/linux target=riscv64gc-unknown-linux-gnu
debian=$HOME/.cache/hydra/debian-13-riscv64 libraries=usr/lib/riscv64-linux-gnu
linker=riscv64-linux-gnu-gcc

if ! { command -v cpio && command -v dtc && "$linker" -print-file-name=crti.o | grep /; } >/dev/null 2>&1; then
    echo "Linux WAS NOT BUILT. Run: sudo apt-get install cpio device-tree-compiler gcc-riscv64-linux-gnu libc6-dev-riscv64-cross" >&2
    exit 1
fi
RUST_TARGET=$target scripts/setup.sh target >&2

echo "Building Linux's side"
# The pattern is for whichever kernel is Debian's latest.
scripts/unpack-debian.sh "$debian" trixie riscv64 '?reverse-depends(?exact-name(linux-image-riscv64))' \
    opensbi busybox-static libc6 libgcc-s1 \
    openssl libssl3t64 openssl-provider-legacy pkcs11-provider zlib1g libzstd1 \
    opensc opensc-pkcs11 libeac3 libglib2.0-0t64 libatomic1 libblkid1 libffi8 libmount1 libpcre2-8-0 libselinux1 \
    libsofthsm2 libsqlite3-0 libstdc++6 >&2 || {
    echo "Linux WAS NOT BUILT: Debian 13's packages could not be had. It takes apt, debian-archive-keyring and the network." >&2
    exit 1
}
CARGO_TARGET_RISCV64GC_UNKNOWN_LINUX_GNU_LINKER=$linker CARGO_PROFILE_RELEASE_STRIP=true \
    cargo build --quiet --release --locked --target $target --target-dir target/linux -p hydra-pkcs11 ${2:+-p hydra-guest}
built=target/linux/$target/release

root=$out/root
rm -rf "$root"
mkdir -p "$root/$libraries" "$root/usr/bin" "$root/etc" "$root/dev" "$root/proc" "$root/sys" "$root/tmp"
ln -s usr/bin "$root/bin"
ln -s usr/lib "$root/lib"
(cd "$debian" && cp -a --parents usr/bin/busybox usr/bin/openssl usr/bin/pkcs11-tool usr/lib/ld-linux* \
    $libraries/*.so* $libraries/ossl-modules ${2:+$libraries/softhsm} "$root")
cp $built/libhydra_pkcs11.so "$root/usr/lib"
cp $built/hydra-tee ${2:+$built/hydra-guest} linux/guest/tls-example "$root/usr/bin"
cp linux/guest/init "$root"
cp linux/guest/openssl.cnf "$root/etc"
(cd "$root" && find . | cpio --quiet --create --format newc --owner 0:0) >"$out/initramfs.cpio"

cp "$debian"/boot/vmlinux-* "$out/vmlinux"
cp "$debian/$libraries/opensbi/generic/fw_dynamic.bin" "$out/opensbi.bin"
for tree in opensbi linux; do
    dtc -q -O dtb -o "$out/$tree.dtb" $trees/$tree.dts
done
end=$((0x08000000 + $(wc -c <"$out/initramfs.cpio")))
fdtput "$out/linux.dtb" /chosen linux,initrd-end 1 $end
