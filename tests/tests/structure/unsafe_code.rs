//! Where `unsafe` may be. The compiler enforces the lints, and this checks who is let off them.

use std::fs;
use std::path::{Path, PathBuf};

use hydra_tests::{files_under, in_checkout};

#[test]
fn unsafe_is_allowed_only_in_the_listed_files() {
    let text = |path: &Path| fs::read_to_string(in_checkout(path)).unwrap();
    for lint in ["\nunsafe_code = \"deny\"", "\nundocumented_unsafe_blocks = \"warn\""] {
        assert!(
            ["Cargo.toml", "pds/Cargo.toml"].iter().all(|path| text(path.as_ref()).contains(lint))
        );
    }

    let mut let_off = Vec::new();
    for path in ["crates", "linux", "pds", "verifier"].into_iter().flat_map(files_under) {
        if path.ends_with("Cargo.toml") && path != Path::new("pds/Cargo.toml") {
            assert!(text(&path).contains("[lints]\nworkspace = true"), "{path:?}");
        } else if path.extension() == Some("rs".as_ref()) {
            assert!(!text(&path).contains("undocumented_unsafe_blocks"), "{path:?}");
            let_off.extend(text(&path).contains("unsafe_code").then_some(path));
        }
    }
    let_off.sort();
    let expected = [
        "crates/attest/mac/src/arch/neon.rs",
        "crates/attest/mac/src/arch/pmull.rs",
        "crates/attest/mac/src/arch/scalar_sha256.rs",
        "crates/client/app/src/lib.rs",
        "crates/client/vault-client/src/mailbox.rs",
        "crates/platform/drivers/src/lib.rs",
        "crates/platform/microkit/src/lib.rs",
        "crates/vault/crypto/src/arch/aarch64.rs",
        "linux/pkcs11/src/bin/hydra-tee/link.rs",
        "linux/pkcs11/src/ffi/mod.rs",
        "linux/pkcs11/tests/module/raw.rs",
        "linux/pkcs11/tests/module/rig.rs",
        "pds/attest/src/machine.rs",
        "pds/fault-handler/src/kernel.rs",
        "pds/fault-handler/src/threads.rs",
        "pds/inspector/src/machine.rs",
        "pds/recovery/src/machine.rs",
        "pds/self-test/src/main.rs",
        "pds/vault/src/heap.rs",
        "pds/vault/src/machine.rs",
        "pds/voter/src/machine.rs",
    ];
    assert_eq!(let_off, expected.map(PathBuf::from));
}
