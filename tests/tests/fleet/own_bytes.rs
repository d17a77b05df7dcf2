//! Devices whose own bytes change, or take time to load.

use hydra_files::{Part, Reference};
use hydra_sim::{Faults, Release, example_release};
use serde_json::json;

use crate::rig::*;

const TRIM: u64 = GAIN + 8;

fn with_trim(version: u64, placed: bool) -> Reference {
    let mut regions = example_release(32, version).regions().to_vec();
    regions[2].per_device.push(Part {
        name: "workload/trim".into(),
        start: TRIM,
        end: TRIM + 1,
        padded: false,
        placed,
    });
    regions[2].writes_expected = !placed;
    Reference::new(Default::default(), regions)
}

fn rig(placed: bool) -> Rig {
    let releases = (0..2).map(|version| Release::shared(with_trim(version, placed)));
    Rig::of(1, releases.collect(), Faults::default())
}

fn boot(rig: &Rig, release: usize, trim: u8) {
    let own = rig.releases[release]
        .reference()
        .personalised(&[("workload/trim".into(), vec![trim])].into());
    rig.sim.device(0).update(Release::shared(own.unwrap()));
}

/// As `provision --update` and `device import` do.
fn import(rig: &Rig, release: usize, trim: u8) {
    rig.save("key", rig.key(0));
    rig.save("trim", [trim]);
    let (address, data) = (rig.sim.address(0), "[data]\n'workload/trim' = 'trim'");
    let head = format!(
        "version = 1\nid = '{A}'\nplatform = 'simulator'\naddress = '{address}'\nkey = 'key'"
    );
    rig.save("device.toml", format!("{head}\nreference = 'v{release}.bin'\n{data}"));
    rig.ok("device import device.toml");
}

#[test]
fn old_and_new_bytes_both_pass_until_the_device_is_seen_with_the_new() {
    let (rig, cause) = (rig(true), |rig: &Rig| rig.recheck(A)["cause"].clone());
    boot(&rig, 0, 1);
    import(&rig, 0, 1);
    let _watcher = rig.watch(&[]);
    assert_eq!(cause(&rig), "matches");
    import(&rig, 0, 2);
    assert_eq!(cause(&rig), "matches");
    boot(&rig, 0, 2);
    assert_eq!(cause(&rig), "matches");
    boot(&rig, 0, 1);
    assert_eq!(cause(&rig), "replaced_data");
    import(&rig, 0, 1);
    assert_eq!(cause(&rig), "matches");

    // A new release and new bytes, whose file comes late.
    rig.ok("reference add v1.bin --group default");
    boot(&rig, 1, 3);
    assert_eq!(cause(&rig), "missing_data");
    import(&rig, 1, 3);
    assert_eq!(cause(&rig), "matches");
    assert!(!rig.events(A).contains(&"finding".into()));
    boot(&rig, 1, 4);
    assert_eq!(cause(&rig), "changed_memory");
}

#[test]
fn loading_has_a_cause_of_its_own_for_a_while_and_hides_nothing_else() {
    let rig = rig(false);
    boot(&rig, 0, 0);
    import(&rig, 0, 1);
    let attest = |load_time: &str| {
        rig.exit_code(&format!("attest --device device.toml --timeout 120 --load-time {load_time}"))
    };
    assert_eq!(["1h", "0"].map(attest), [4, 1]);
    let watcher = rig.watch(&["--load-time", "1h"]);
    assert_eq!(rig.wait(A, "loading")["findings"], json!([]));
    rig.write(0, TRIM);
    rig.wait(A, "matches");
    // Once it has loaded, it has no excuse.
    rig.write(0, TRIM);
    rig.wait(A, "changed_memory");

    let reboot = || {
        boot(&rig, 0, 0);
        rig.recheck(A);
        rig.ok(&format!("ack {A} --note rebooted"));
        assert_eq!(rig.show(A)["cause"], "loading");
    };
    reboot();
    // Nor has it for the byte next to the part.
    rig.write(0, TRIM + 1);
    assert_eq!((attest("1h"), &rig.recheck(A)["cause"]), (1, &json!("changed_memory")));
    reboot();
    drop(watcher);
    let _watcher = rig.watch(&["--load-time", "1ms"]);
    rig.wait(A, "changed_memory");
}
