//! The page, in Chromium.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use hydra_files::Reference;
use hydra_sim::{Faults, Release, example_release};
use hydra_tests::{guarded, http, poll};
use serde_json::{Value, json};

use crate::rig::*;

const MARKUP: &str = r#"<img src=x onerror="alert(1)">&amp;'"#;

/// A WebDriver session.
struct Browser {
    driver: Child,
    url: String,
}

impl Browser {
    fn start() -> Self {
        let mut driver = guarded("chromedriver".as_ref())
            .arg("--port=0")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let ready = lines.find(|line| line.contains("successfully on port")).unwrap();
        let url = format!(
            "http://127.0.0.1:{}/session",
            ready.trim_end_matches('.').rsplit(' ').next().unwrap()
        );
        let mut browser = Self { driver, url };
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let mut response =
            http().post(format!("{}{path}", self.url)).send(body.to_string()).unwrap();
        let text = response.body_mut().read_to_string().unwrap();
        assert!(response.status().is_success(), "{path}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    fn texts(&self, selector: &str) -> Value {
        self.evaluate(&format!(
            "[...document.querySelectorAll({selector:?})].map(e => e.textContent)"
        ))
    }

    /// Clicks or types, and waits for the page that this leads to.
    fn act(&self, selector: &str, action: &str, body: Value) {
        let before = self.evaluate("location.href");
        let element = self.post("/element", json!({"using": "css selector", "value": selector}));
        let id = element.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/{action}"), body);
        poll(|| {
            Ok(self.evaluate("location.href") != before
                && self.evaluate("document.readyState") == "complete")
        })
        .unwrap();
    }

    fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    fn search(&self, text: &str) {
        self.act("input[type=search]", "value", json!({"text": format!("{text}\u{e007}")}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = (http().delete(&self.url).call(), self.driver.wait());
    }
}

#[test]
#[ignore = "needs Chromium"]
fn in_chromium_an_operator_finds_the_changed_symbol_and_names_stay_text() {
    let mut regions = example_release(32, 0).regions().to_vec();
    regions[2].symbols[0].name = MARKUP.into();
    let rig = Rig::of(
        60,
        vec![Release::shared(Reference::new(Default::default(), regions))],
        Faults::default(),
    )
    .enrolled();
    rig.run(&["reference", "add", "v0.bin", "--name", MARKUP]).unwrap();
    rig.run(&["device", "set", B, "--group", MARKUP]).unwrap();
    rig.run(&["reference", "assign", MARKUP, "--group", MARKUP]).unwrap();
    rig.write(1, GAIN);
    let watcher = rig.watch(&["--period", "30m"]);
    rig.until(&["status"], |fleet| fleet["counts"]["stale"] == 0).unwrap();
    rig.run(&["ack", B, "--note", MARKUP]).unwrap();
    rig.recheck(B);

    let (browser, names) = (Browser::start(), "tbody a");
    browser.post("/url", json!({"url": watcher.page}));
    assert_eq!(browser.texts(".count.trusted b, .count.compromised b"), json!(["1", "59"]));
    assert_eq!(
        (&browser.texts(names)[0], browser.texts(names).as_array().unwrap().len()),
        (&json!(B), 50)
    );
    browser.click("a[rel=next]");
    assert_eq!(browser.texts(names).as_array().unwrap().len(), 10);
    browser.search("SIM-00042");
    assert_eq!(browser.texts(names), json!(["sim-00042"]));
    browser.click(".rollout");
    assert_eq!((browser.texts(names), &browser.texts("td")[3]), (json!([B]), &json!(MARKUP)));
    browser.search(MARKUP);
    assert_eq!(
        browser.evaluate("[document.querySelector('[type=search]').value, document.images.length]"),
        json!([MARKUP, 0])
    );

    browser.click(names);
    assert_eq!(
        (browser.texts("h1 .badge"), browser.texts("mark")),
        (json!(["compromised"]), json!([MARKUP]))
    );
    assert!(browser.texts(".timeline div").as_array().unwrap().contains(&json!(MARKUP)));
    let cells = "[...document.querySelectorAll('svg rect')].map(r => [r.x.baseVal.value, getComputedStyle(r).fill])";
    assert_eq!(browser.evaluate(cells), json!([[1, "rgb(192, 32, 44)"]]));
    let loaded = browser.evaluate(
        "[document.images.length, performance.getEntriesByType('resource').map(r => r.name)]",
    );
    assert_eq!(loaded, json!([0, [format!("{}/style.css", watcher.page)]]));
    assert_eq!(browser.post("/se/log", json!({"type": "browser"})), json!([]));
}
