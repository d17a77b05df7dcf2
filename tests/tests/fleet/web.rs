//! The API, the metrics, attestation results, and who may ask for them.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::rig::*;

fn api(watcher: &Watcher, path: &str) -> Value {
    serde_json::from_str(&watcher.get(&format!("/api/v1{path}")).unwrap()).unwrap()
}

/// Returns the status of a GET request with one extra header.
pub fn status(watcher: &Watcher, path: &str, (name, value): (&str, &str)) -> u16 {
    let request = http().get(format!("{}{path}", watcher.page));
    request.header(name, value).call().unwrap().status().into()
}

/// Returns three devices, of which the second is infected, and a watcher that has attested each
/// once and will not do so again.
fn settled() -> (Rig, Watcher) {
    let rig = Rig::new(3);
    rig.write(1, GAIN);
    let watcher = rig.watch(&["--period", "30m"]);
    rig.wait_for_count("stale", 0);
    (rig, watcher)
}

#[test]
fn the_api_has_what_the_commands_print() {
    let (rig, watcher) = settled();
    fn timeless(value: Value) -> Value {
        match value {
            Value::Array(items) => items.into_iter().map(timeless).collect(),
            Value::Object(fields) => {
                let is_kept = |(name, _): &(String, _)| name != "time" && name != "expires_in_ms";
                let kept = fields.into_iter().filter(is_kept);
                kept.map(|(name, value)| (name, timeless(value))).collect()
            }
            other => other,
        }
    }
    for (path, line) in [
        ("/status", "status"),
        ("/status?verdict=trusted&search=00002", "status --verdict trusted --search 00002"),
        ("/devices/sim-00001", "device show sim-00001"),
        ("/devices/sim-00001/history?limit=2", "history sim-00001 --limit 2"),
        ("/history?before=3", "history --before 3"),
        ("/references", "reference list"),
    ] {
        assert_eq!(timeless(api(&watcher, path)), timeless(rig.query(line)), "{path}");
    }
    let ids = |query: &str| column(&api(&watcher, &format!("/status?{query}"))["devices"], "id");
    assert_eq!(ids("per_page=2"), json!([B, A]));
    assert_eq!(ids("per_page=2&page=2"), json!([C]));
    assert_eq!(ids("page=9"), json!([]));
    assert_eq!(ids("search=DIFFERS"), json!([B]));
    assert_eq!(ids("search=%25"), json!([]));
    assert_eq!(ids("group=other"), json!([]));

    let any = ("accept", "*/*");
    let codes = ["/api/v1/devices/nobody", "/api/v1/status?page=0", "/nothing"]
        .map(|path| status(&watcher, path, any));
    assert_eq!(codes, [404, 400, 404]);
    let post = http().post(format!("{}/api/v1/status", watcher.page));
    assert_eq!(post.send_empty().unwrap().status(), 405);
}

#[test]
fn the_metrics_count_the_fleet_and_quote_its_names() {
    let (rig, watcher) = settled();
    rig.run(&["reference", "add", "v0.bin", "--name", r#"a"} 1\n"#]).unwrap();
    let metrics = watcher.get("/metrics").unwrap();
    for line in [
        r#"hydra_devices{verdict="compromised"} 1"#,
        r#"hydra_devices{verdict="trusted"} 2"#,
        r#"hydra_devices{verdict="stale"} 0"#,
        r#"hydra_rollout_done{group="default",release="a\"} 1\\n"} 2"#,
        "hydra_open_findings 1",
        "hydra_attestation_seconds_count 3",
    ] {
        assert!(metrics.lines().any(|other| other == line), "{line} is not in\n{metrics}");
    }
}

#[test]
fn without_a_token_the_host_must_be_loopback_and_with_one_every_route_asks_for_it() {
    let rig = Rig::new(1);
    let watcher = rig.watch(&[]);
    let hosts = ["localhost:1", "[::1]", "rebound.example", "127.0.0.1.example"];
    assert_eq!(hosts.map(|host| status(&watcher, "/", ("host", host))), [200, 200, 403, 403]);
    drop(watcher);

    rig.save("token", "\u{feff}correct:horse-battery\r\n");
    let watcher = rig.watch(&["--token-file", "token"]);
    let basic = format!("Basic {}", BASE64_STANDARD.encode("anyone:correct:horse-battery"));
    for path in
        ["/", "/devices/sim-00000", "/metrics", "/api/v1/status", "/api/v1/devices/sim-00000/token"]
    {
        let given =
            ["", "Bearer ", "Bearer correct:horse-batter", "bearer correct:horse-battery", &basic];
        let statuses = given.map(|value| status(&watcher, path, ("authorization", value)));
        assert_eq!(statuses, [401, 401, 401, 200, 200]);
    }
}

/// Returns the claims of an attestation result, if PyJWT accepts it.
fn verified(keys: &str, token: &str) -> Result<Value, String> {
    let script = "import json, sys, jwt
keys, token = sys.argv[1:]
key = jwt.PyJWKSet.from_json(keys)[jwt.get_unverified_header(token)['kid']].key
print(json.dumps(jwt.decode(token, key, algorithms=['ES256'], options={'require': ['exp', 'iat']})))";
    let python = std::env::var("PYTHON").unwrap_or("python3".into());
    let output = Command::new(python).args(["-c", script, keys, token.trim()]).output().unwrap();
    serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8(output.stderr).unwrap())
}

#[test]
#[ignore = "needs PyJWT"]
fn pyjwt_verifies_the_attestation_results() {
    let (rig, watcher) = settled();
    let keys = watcher.get("/api/v1/keys").unwrap();
    let token = watcher.get(&format!("/api/v1/devices/{A}/token?nonce=0123456789")).unwrap();
    let claims = verified(&keys, &token).unwrap();
    assert_eq!(claims["eat_profile"], "tag:ietf.org,2026:rats/ear#04");
    assert_eq!(claims["eat_nonce"], "0123456789");
    let appraisal = &claims["submods"][A];
    assert_eq!(appraisal["ear_status"], "affirming");
    assert_eq!(appraisal["hydra_platform"], "simulator");
    assert!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap() <= 3600);

    let denial = rig.ok(&format!("token {B}"));
    let appraisal = &verified(&keys, &denial).unwrap()["submods"][B];
    assert_eq!(appraisal["ear_status"], "contraindicated");
    assert_eq!(appraisal["ear_trustworthiness_vector"]["executables"], 96);
    let spliced =
        format!("{}.{}", token.rsplit_once('.').unwrap().0, denial.rsplit_once('.').unwrap().1);
    assert!(verified(&keys, &spliced).unwrap_err().contains("InvalidSignatureError"));

    drop(watcher);
    let claims = verified(&keys, &rig.ok(&format!("token {A}"))).unwrap();
    assert_eq!(claims["submods"][A]["ear_status"], "none");
}

#[test]
fn every_series_is_there_at_zero_before_its_first_event() {
    let rig = Rig::new(1);
    rig.sim.device(0).switch_off();
    let watcher = rig.watch(&[]);
    let first = watcher.get("/metrics").unwrap();
    let counters = Vec::from_iter(first.lines().filter(|line| line.contains("_total{")));
    assert!(counters.iter().all(|line| line.ends_with(" 0")), "{first}");
    for label in [r#"result="compromised""#, r#"result="unreachable""#, r#"task="commands""#] {
        assert!(counters.iter().any(|line| line.contains(label)), "{label} is not in\n{first}");
    }
    rig.sim.device(0).reboot();
    rig.wait(A, "matches");
    rig.infect_and_wait(0);
    let series = |metrics: &str| {
        Vec::from_iter(metrics.lines().filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned())))
    };
    assert_eq!(series(&watcher.get("/metrics").unwrap()), series(&first));
}
