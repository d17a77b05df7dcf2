//! A release that leaves memory out, some of which can be run.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hydra_files::{Coverage, Unmeasured};
use hydra_sim::example_vault;

use crate::rig::*;

const WARNING: &str = "it can run code that is not measured, in plugin of workload";

/// Returns what the fleet's attestation result says of a device.
pub fn appraisal(fleet: &Fleet, device: &str) -> Value {
    let token = fleet.run(&["token", device]).unwrap();
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
    serde_json::from_slice::<Value>(&claims).unwrap()["submods"][device].take()
}

#[test]
fn every_form_of_the_verdict_says_what_was_left_out() {
    // `everything` is how release 0.1.0 described HYDRA's own domains.
    for (what, can_be_run, executables) in
        [("stack", false, 2), ("plugin", true, 3), ("everything", false, 3)]
    {
        let memory = Unmeasured { pd: "workload".into(), what: what.into() };
        let mut coverage = Coverage::default();
        coverage.unmeasured_code.extend(can_be_run.then(|| memory.clone()));
        let reference =
            example_release(32, 0).taken_from("image".into(), vec![memory]).with_coverage(coverage);
        let rig = Rig::running(1, reference);
        let watcher = rig.watch(&[]);
        let listed = json!([{"pd": "workload", "what": what}]);
        let status = rig.wait(A, "matches");
        assert_eq!(status["not_measured"], listed);
        assert_eq!(status["unmeasured_code"] == listed, can_be_run);
        let page = watcher.get(&format!("/devices/{A}")).unwrap();
        for text in [rig.ok("status"), rig.ok(&format!("device show {A}")), page] {
            assert_contains(&text, &format!("{what} of workload"));
            assert_eq!(text.contains(WARNING), can_be_run, "{text}");
        }
        let appraisal = appraisal(&rig, A);
        assert_eq!(appraisal["hydra_not_measured"], listed);
        assert_eq!(appraisal["hydra_unmeasured_code"] == listed, can_be_run);
        assert_eq!(appraisal["ear_trustworthiness_vector"]["executables"], executables);
    }
}

#[test]
fn a_long_list_is_summed_up_with_the_kernel_and_dma_and_given_whole_on_request() {
    let item = |domain: usize, what: String| Unmeasured { pd: format!("pd{domain}"), what };
    let of_domain =
        |n| ["data".into(), "stack".into(), format!("ring{n}")].map(|what| item(n, what));
    let mut coverage = Coverage::default();
    coverage.trusted_for_dma.extend(["ethernet".into(), "virt_rx".into()]);
    coverage.unlocked.insert(1);
    let mut vault = example_vault(&["workload"]);
    vault.clients[0].clean = false;
    let reference = example_release(32, 0)
        .taken_from("image".into(), (0..20).flat_map(of_domain).collect())
        .with_coverage(coverage)
        .with_vault(Some(vault));
    let rig = Rig::running(1, reference);
    rig.save("key", rig.key(0));
    let file = "version = 1\nplatform = 'simulator'\nkey = 'key'\nreference = 'v0.bin'";
    rig.save("device.toml", format!("{file}\naddress = '{}'", rig.sim.address(0)));
    let watcher = rig.watch(&[]);
    let status = rig.wait(A, "matches");

    let attest = "attest --device device.toml --timeout 120";
    let short = [rig.ok(attest), rig.ok("status"), rig.ok(&format!("device show {A}"))];
    assert!(short.iter().all(|text| !text.contains("ring7")), "{short:?}");
    let page = watcher.get(&format!("/devices/{A}")).unwrap();
    let long = [rig.ok(&format!("{attest} --details")), rig.ok("status --details"), page];
    assert!(long.iter().all(|text| text.contains("ring7 of pd7")), "{long:?}");
    for text in short.iter().chain(&long) {
        for fact in [
            "the kernel; data and stacks of 20 domains; 20 regions or sections of 20 domains",
            "by DMA: ethernet, virt_rx",
            "config of workload",
            "clean check of workload",
        ] {
            assert!(text.contains(fact), "{fact}: {text}");
        }
    }

    let assumptions = json!({
        "kernel_measured": false,
        "live_state": {
            "domains": 0, "stacks": 0, "with_code_pointers": 0,
            "code_pointers": 0, "followed_pointers": 0, "rules": 0,
        },
        "trusted_for_dma": ["ethernet", "virt_rx"],
        "untracked": [{"pd": "workload", "what": "config"}],
        "opted_out": [{"pd": "workload", "what": "the vault's clean check"}],
    });
    assert_eq!(rig.outcome(attest).1["assumptions"], assumptions);
    assert_eq!(status["assumptions"], assumptions);
    assert_eq!(appraisal(&rig, A)["hydra_assumptions"], assumptions);
}
