//! Attestation outlives whatever the untrusted domains do.

use crate::rig::*;

#[test]
#[ignore = "needs seL4"]
fn a_spinning_workload_does_not_stop_attestation() {
    let device = boot(&Variant::short_or_shipped().running("spinner").build().unwrap());
    for _ in 0..3 {
        assert_eq!(device.verdict(&[]), "trusted");
    }
}

#[test]
#[ignore = "needs seL4"]
fn a_thousand_crashes_each_get_fresh_state_and_do_not_stop_attestation() {
    let mut device = boot(&Variant::small().running("crasher").with_scratch().build().unwrap());
    let mut meanwhile = 0;
    let last = device.attest_until(|json| {
        assert_eq!(json["verdict"], "trusted");
        meanwhile += usize::from(json["crashes"]["count"] != 1000);
        json["crashes"]["restarts"] == 1000
    });
    assert!(meanwhile > 0, "no attestation ran during the crashes");
    let expected = json!({
        "count": 1000,
        "restarts": 1000,
        "domains": ["workload"],
        "last_domain": "workload",
        "last_fault": "panic or bad instruction",
        "last": last["crashes"]["last"],
    });
    assert_eq!(last["crashes"]["last"]["domain"], "workload");
    assert_eq!(last["crashes"], expected);
    device.qemu.wait_for("workload crash 512: ").unwrap();
    assert!(device.qemu.console().contains("workload crash 1: bad write"));
}

#[test]
#[ignore = "needs seL4"]
fn the_measured_code_is_what_runs_and_a_restart_restores_no_region() {
    let device = boot(&SHORT_OR_SHIPPED);
    let code = &SHORT_OR_SHIPPED.reference().regions()[0];
    device.flip(CONFIG + 100);
    device.flip(TABLES + 100);

    // Zeros are undefined instructions.
    device.qemu.tamper("workload", code.start..code.end, |bytes| bytes.fill(0)).unwrap();
    device.attest_until(|json| json["crashes"]["restarts"].as_u64() >= Some(3));
    for region in ["code", "config", "tables"] {
        assert_eq!(device.verdict(&["--region", region]), "compromised", "{region}");
    }

    device.qemu.overwrite("workload", code.start, &code.bytes).unwrap();
    device.attest_until(|_| device.telemetry()[0] > 100);
    assert_eq!(device.verdict(&["--region", "code"]), "trusted");
}

#[test]
#[ignore = "needs seL4"]
fn a_wrecked_net_domain_comes_back_and_the_report_says_so() {
    let mut device = boot(&SHORT_OR_SHIPPED);
    let data = program("net").data;
    for round in 1..=2 {
        device.qemu.tamper("net", data[0]..data[data.len() - 1] + 4096, |b| b.fill(0xff)).unwrap();
        device.qemu.wait_for("net: listening").unwrap();
        let json = device.attest(&[]);
        assert_eq!(json["verdict"], "trusted");
        assert_eq!(json["crashes"]["domains"], json!(["net"]));
        assert_eq!(json["crashes"]["restarts"], round);
    }
    let text = device.qemu.attest_command().args(["--timeout", "120"]).output().unwrap().stdout;
    assert!(String::from_utf8(text).unwrap().contains("2 since boot, in net; 2 restarted"));
}
