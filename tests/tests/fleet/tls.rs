//! The page over TLS, as curl sees it.

use std::fs;
use std::process::Command;

use crate::rig::*;

#[test]
#[ignore = "needs OpenSSL and curl"]
fn the_page_is_served_with_a_certificate_from_openssl_and_follows_its_renewal() {
    let rig = Rig::new(1);
    for name in ["old", "new"] {
        certify(&rig, name, "IP:127.0.0.1", None);
    }
    let install = |name: &str, end: &str| {
        let text = fs::read_to_string(rig.path(format!("{name}.{end}"))).unwrap();
        rig.save(&format!("page.{end}"), format!("\u{feff}{}", text.replace('\n', " \r\n")));
    };
    ["pem", "key"].into_iter().for_each(|end| install("old", end));
    let watch = "watch --listen 127.0.0.1:0 --udp 127.0.0.1:0 --tls-cert";
    let mismatched = format!("{watch} page.pem --tls-key new.key");
    rig.refuses(&mismatched, "new.key is not the key of page.pem");
    rig.refuses(&format!("{watch} page.key --tls-key page.key"), "no whole certificate");
    let watcher = rig.watch(&["--tls-cert", "page.pem", "--tls-key", "page.key"]);
    let is_served_with = |name: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--noproxy", "*", "--cacert"]).arg(rig.path(format!("{name}.pem")));
        let output = curl.arg(format!("{}/api/v1/status", watcher.page)).output().unwrap();
        String::from_utf8_lossy(&output.stdout).contains(A)
    };
    assert!(watcher.page.starts_with("https://"));
    assert_eq!(["old", "new"].map(is_served_with), [true, false]);

    install("new", "pem");
    logged(&watcher, "page.key is not the key of page.pem");
    assert!(is_served_with("old"));
    install("new", "key");
    wait_until(|| is_served_with("new"));
}
