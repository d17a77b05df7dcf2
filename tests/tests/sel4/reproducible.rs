//! The same source gives the same release, wherever it is built.

use std::fs;
use std::process::Command;

use hydra_tests::{in_checkout, sdk};

use crate::rig::*;

#[test]
#[ignore = "needs seL4 and a long run"]
fn a_clean_build_in_another_folder_slowly_gives_the_same_image() {
    let temporary = tempfile::tempdir().unwrap();
    let elsewhere = temporary.path().join("some other/depth");
    fs::create_dir_all(&elsewhere).unwrap();
    let script = r#"tar -C "$1" --exclude target --exclude ./build --exclude .git -cf - . |
        tar -xf - && make domains BUILD=programs CONFIG=release "$3" && cp "$2"/*.bin programs"#;
    let mut build = Command::new("sh");
    build.args(["-c", script, "sh"]).args([in_checkout(""), programs(MACHINE.board, "release")]);
    build.arg(format!("BOARD={}", MACHINE.board)).current_dir(&elsewhere);
    succeeds(build.env_remove("MAKEFLAGS").env("MICROKIT_SDK", sdk().unwrap()));

    let again = Variant::shipped().with_programs(&elsewhere.join("programs")).build().unwrap();
    let folders = [&*SHIPPED, &again].map(provision);
    for name in ["loader.img", "reference.bin", "claims.json", "layout.json"] {
        let [here, there] =
            folders.each_ref().map(|folder| fs::read(folder.path().join(name)).unwrap());
        assert!(here == there, "{name} differs");
    }
}
