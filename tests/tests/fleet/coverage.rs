//! A release that leaves memory out, some of which can be run.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hydra_files::{Coverage, Unmeasured};
use hydra_sim::{Faults, Release, example_release};
use serde_json::{Value, json};

use crate::rig::*;

const WARNING: &str = "it can run code that is not measured, in plugin of workload";

/// What a device's token says of it.
pub fn appraisal(fleet: &hydra_tests::Fleet, device: &str) -> Value {
    let token = fleet.run(&["token", device]).unwrap();
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
    serde_json::from_slice::<Value>(&claims).unwrap()["submods"][device].take()
}

#[test]
fn every_form_of_the_verdict_says_what_was_left_out() {
    // The last is how the first release described HYDRA's own domains.
    for (what, can_be_run, executables) in
        [("stack", false, 2), ("plugin", true, 3), ("everything", false, 3)]
    {
        let (memory, mut coverage) =
            (Unmeasured { pd: "workload".into(), what: what.into() }, Coverage::default());
        coverage.unmeasured_code.extend(can_be_run.then(|| memory.clone()));
        let reference =
            example_release(32, 0).taken_from("image".into(), vec![memory]).with_coverage(coverage);
        let rig = Rig::of(1, vec![Release::shared(reference)], Faults::default()).enrolled();
        let (watcher, listed) = (rig.watch(&[]), json!([{"pd": "workload", "what": what}]));
        let status = rig.wait(A, "matches");
        assert_eq!(
            (&status["not_measured"], status["unmeasured_code"] == listed),
            (&listed, can_be_run)
        );
        let page = watcher.get(&format!("/devices/{A}")).unwrap();
        for text in [rig.ok("status"), rig.ok(&format!("device show {A}")), page] {
            assert!(
                text.contains(&format!("{what} of workload"))
                    && text.contains(WARNING) == can_be_run,
                "{text}"
            );
        }
        let appraisal = appraisal(&rig, A);
        assert_eq!(
            (&appraisal["hydra_not_measured"], appraisal["hydra_unmeasured_code"] == listed),
            (&listed, can_be_run)
        );
        assert_eq!(appraisal["ear_trustworthiness_vector"]["executables"], executables);
    }
}
