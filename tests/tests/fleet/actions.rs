//! Acting through the API, and the pages' own links and errors.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::rig::*;

/// Posts to the API as Ada, and returns the status and the answer. `headers` override defaults.
pub fn post(watcher: &Watcher, path: &str, body: Value, headers: &[(&str, &str)]) -> (u16, Value) {
    let bearer = format!("Bearer {ADA}");
    let usual = [("authorization", &*bearer), ("content-type", "application/json")];
    let kept = usual.iter().filter(|(name, _)| headers.iter().all(|(other, _)| other != name));
    let request = http().post(format!("{}/api/v1/{path}", watcher.page));
    let request =
        kept.chain(headers).fold(request, |request, (name, value)| request.header(*name, *value));
    let mut response = request.send(body.to_string()).unwrap();
    (response.status().into(), serde_json::from_reader(response.body_mut().as_reader()).unwrap())
}

#[test]
fn only_an_operators_token_acts_and_never_for_another_site() {
    let rig = Rig::new(1);
    let route = format!("devices/{A}/revoke");
    let reader = format!("Bearer {READER}");
    let (status, answer) = post(&rig.watch(&[]), &route, json!({}), &[]);
    assert!(status == 403 && answer["error"].as_str().unwrap().contains("read-only"));

    rig.save("token", READER);
    let watcher = rig.watch(&rig.with_operators(&["--token-file", "token"]));
    for (header, status) in [
        (("authorization", ""), 401),
        (("authorization", &*reader), 403),
        (("origin", "http://other.test"), 403),
        (("origin", "null"), 403),
        (("sec-fetch-site", "same-site"), 403),
        (("content-type", "text/plain"), 415),
    ] {
        assert_eq!(post(&watcher, &route, json!({}), &[header]).0, status, "{header:?}");
    }
    assert_eq!(rig.show(A)["revoked"], false);
    let password = format!("Basic {}", BASE64_STANDARD.encode(format!("x:{ADA}")));
    let from_the_page = [("authorization", &*password), ("origin", &watcher.page)];
    assert_eq!(post(&watcher, &route, json!({}), &from_the_page).0, 200);
    assert_eq!(rig.query("history --kind revoked")[0]["by"], "Ada Lovelace");

    rig.save("operators", format!("Bo {READER}"));
    let options = ["--token-file", "token", "--operator-token-file", "operators"];
    refused(&mut rig.watching(&options), "line 1: someone has that token");
}

#[test]
fn an_action_is_carried_out_whole_or_refused_with_its_cause() {
    let rig = Rig::new(3);
    (1..3).for_each(|device| rig.write(device, GAIN));
    let watcher = rig.watch(&rig.with_operators(&["--period", "30m"]));
    rig.wait_for_count("stale", 0);
    for (path, action, status, cause) in [
        ("revoke", json!({}), 400, "say which devices"),
        ("revoke", json!({"search": " "}), 400, "is empty"),
        ("revoke", json!({"devices": [], "group": "default"}), 400, "is empty"),
        ("revoke", json!({"group": "default", "verdikt": "stale"}), 400, "unknown field `verdikt`"),
        ("revoke", json!({"devices": [A, "nobody"]}), 404, "no device has the id"),
        ("ack", json!({"devices": [B]}), 400, "a note has"),
        ("ack", json!({"devices": [B, A], "note": "x"}), 400, "has no open finding"),
    ] {
        let (code, answer) = post(&watcher, path, action, &[]);
        assert_eq!(code, status, "{answer}");
        assert_contains(answer["error"].as_str().unwrap(), cause);
    }
    for (dry_run, open) in [(true, 2), (false, 0)] {
        let action = json!({"group": "default", "note": "x", "dry_run": dry_run});
        let (_, answer) = post(&watcher, "ack", action, &[]);
        assert_eq!(answer["devices"], json!([B, C]));
        assert_eq!(column(&answer["skipped"], "id"), json!([A]));
        assert_eq!(rig.query("status")["with_findings"], open);
    }
    post(&watcher, "recheck", json!({"verdict": "compromised"}), &[]);
    rig.query_until("status", |fleet| fleet["with_findings"] == 2);
}

#[test]
fn the_pages_lead_where_they_should() {
    let rig = Rig::new(3);
    rig.ok(&format!("device set {B} --group sim-00002-spares"));
    rig.ok("reference assign v0 --group sim-00002-spares");
    rig.write(1, GAIN);
    let watcher = rig.watch(&[]);
    rig.wait_for_count("stale", 0);
    let rows = |query: &str| -> Vec<String> {
        let page = watcher.get(&format!("/?{query}")).unwrap();
        page.split(r#"<tr id="device-"#).skip(1).map(|row| row[..9].into()).collect()
    };
    assert_eq!(rows("search=SIM-00002&verdict=&group="), [C, B]);
    assert_eq!(rows("per_page=2&page=7"), [C]);

    let page = |query: &str| watcher.get(&format!("/devices/{B}{query}")).unwrap();
    let file = rig.folder.canonicalize().unwrap().join("fleet.db").display().to_string();
    let database = rig.server().map_or(file, |server| server.url());
    assert!(page("").contains(&format!("ack {B} --db {database}")));
    assert!(page("").contains(r#"<rect class="differs""#));
    rig.sim.device(1).reboot();
    rig.recheck(B);
    assert!(page("").contains(r#"<rect class="differed""#));
    assert!(!page("").contains(r#"class="key differs""#));

    let follow = |page: &str, label: &str| {
        let (start, _) = page.split_once(&format!("\">{label}<"))?;
        Some(start.rsplit('"').next()?.replace("&amp;", "&"))
    };
    let events = |page: &str| {
        page.split(r#"id="event-"#).skip(1).map(|rest| rest[..3].to_owned()).collect::<Vec<_>>()
    };
    let first = page("?limit=2");
    let second = page(&follow(&first, "Older").unwrap());
    assert!(follow(&first, "Newer").is_none() && events(&second) != events(&first));
    assert_eq!(events(&page(&follow(&second, "Newer").unwrap())), events(&first));

    for path in ["/nothing", "/devices/%3Cb%3E", "/?verdict=%3Cb%3E", "/api/v1/status?page=0"] {
        let mut response = http().get(format!("{}{path}", watcher.page)).call().unwrap();
        let body = response.body_mut().read_to_string().unwrap();
        let start = if path.starts_with("/api") { r#"{"error":"# } else { "<!DOCTYPE html>" };
        assert!(response.status().is_client_error(), "{body}");
        assert!(body.starts_with(start), "{body}");
        assert!(!body.contains("<b>"), "{body}");
    }
}
