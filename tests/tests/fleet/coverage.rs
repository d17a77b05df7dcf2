//! A release that can run code which is not measured.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hydra_files::{Coverage, Unmeasured};
use hydra_sim::{Faults, Release, example_release};
use serde_json::{Value, json};

use crate::rig::*;

const WARNING: &str = "it can run code that is not measured, in plugin of workload";

#[test]
fn every_form_of_the_verdict_shows_it_also_after_a_migration() {
    let mut coverage = Coverage::default();
    coverage.unmeasured_code.push(Unmeasured { pd: "workload".into(), what: "plugin".into() });
    let release = Release::shared(example_release(32, 0).with_coverage(coverage));
    let rig = Rig::of(1, vec![release], Faults::default()).enrolled();
    // As the first release would have stored it.
    let downgrade = "ALTER TABLE releases DROP unmeasured_code; PRAGMA user_version = 1";
    let listed = json!([{"pd": "workload", "what": "plugin"}]);

    for change in ["", downgrade] {
        rusqlite::Connection::open(rig.path("fleet.db")).unwrap().execute_batch(change).unwrap();
        let watcher = rig.watch(&[]);
        assert_eq!(rig.wait(A, "matches")["unmeasured_code"], listed);
        let page = watcher.get(&format!("/devices/{A}")).unwrap();
        for text in [rig.ok("status"), rig.ok(&format!("device show {A}")), page] {
            assert!(text.contains(WARNING), "{text}");
        }
        let token = rig.ok(&format!("token {A}"));
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        let appraisal = claims["submods"].as_object().unwrap().values().next().unwrap();
        assert_eq!(appraisal["hydra_unmeasured_code"], listed);
        assert_eq!(appraisal["ear_trustworthiness_vector"]["executables"], 3);
    }
}
