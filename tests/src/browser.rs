//! Drives a real browser through WebDriver: Chromium by `chromedriver`, Firefox by `geckodriver`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{guarded, http, poll};

// WebDriver's codes for keys.
const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";

/// A session in a headless browser. The browser can resolve no name, so it reaches only loopback.
pub struct Browser {
    driver: Child,
    /// The session's URL at the driver.
    url: String,
    /// Firefox's home folder, so that it leaves nothing in the user's. `None` for Chromium.
    firefox_home: Option<TempDir>,
}

impl Browser {
    pub fn chromium() -> Result<Self> {
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--window-size=1280,900",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let capabilities = json!({"goog:chromeOptions": {"args": args}});
        Self::start(&mut guarded("chromedriver".as_ref()), "successfully on port ", capabilities)
    }

    pub fn firefox() -> Result<Self> {
        let home = tempfile::tempdir()?;
        let prefs = json!({"network.dns.disabled": true, "network.proxy.type": 0});
        let capabilities = json!({"moz:firefoxOptions": {"args": ["--headless"], "prefs": prefs}});
        let mut driver = guarded("geckodriver".as_ref());
        driver.arg("--host=127.0.0.1").env("HOME", home.path()).stderr(Stdio::null());
        let mut browser = Self::start(&mut driver, "Listening on 127.0.0.1:", capabilities)?;
        browser.firefox_home = Some(home);
        Ok(browser)
    }

    /// Starts a driver on a free port, which it prints after `before_port`, and opens a session.
    fn start(command: &mut Command, before_port: &str, capabilities: Value) -> Result<Self> {
        let mut driver = command.arg("--port=0").stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(driver.stdout.take().context("no pipe")?);
        let mut lines = output.lines().map_while(Result::ok);
        let port = lines.find_map(|line| Some(line.split_once(before_port)?.1.replace('.', "")));
        let port = port.with_context(|| format!("{command:?} did not start; is it on PATH?"))?;
        // Keep reading, or the driver would block once its log has filled the pipe.
        std::thread::spawn(move || lines.for_each(drop));
        let url = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { driver, url, firefox_home: None };
        let session = browser.call("", json!({"capabilities": {"alwaysMatch": capabilities}}))?;
        browser.url += &format!("/{}", session["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    /// Posts a WebDriver command to `path` within the session, and returns its value.
    fn call(&self, path: &str, parameters: Value) -> Result<Value> {
        let request = http().post(format!("{}{path}", self.url)).content_type("application/json");
        let mut response = request.send(parameters.to_string())?;
        let text = response.body_mut().read_to_string()?;
        ensure!(response.status().is_success(), "{path}: {text}");
        Ok(serde_json::from_str::<Value>(&text)?["value"].take())
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.call("/url", json!({"url": url})).map(drop)
    }

    /// Evaluates JavaScript in the page, where `$$(selector)` lists the matching elements.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        let script =
            format!("const $$ = s => [...document.querySelectorAll(s)]; return {expression}");
        self.call("/execute/sync", json!({"script": script, "args": []}))
    }

    /// Waits until the page has loaded and a JavaScript condition is true.
    pub fn until(&self, condition: &str) -> Result<()> {
        let condition = format!("document.readyState == 'complete' && Boolean({condition})");
        let waited = poll(|| Ok(self.evaluate(&condition).is_ok_and(|value| value == true)));
        waited
            .with_context(|| format!("{condition}: {:?}", self.evaluate("document.body.innerText")))
    }

    /// Returns the text of each element that matches a selector.
    pub fn texts(&self, selector: &str) -> Result<Value> {
        self.evaluate(&format!("$$({selector:?}).map(e => e.textContent)"))
    }

    /// Waits until the elements that match a selector have exactly these texts.
    pub fn shows(&self, selector: &str, texts: &[&str]) -> Result<()> {
        let expected = json!(texts.join("|"));
        self.until(&format!("$$({selector:?}).map(e => e.textContent).join('|') == {expected}"))
    }

    /// Waits for an element to show, and clicks it.
    pub fn click(&self, selector: &str) -> Result<()> {
        // An `<option>` of a closed list is not visible, but has an index and can be clicked.
        let first = format!("$$({selector:?})[0]");
        self.until(&format!("{first}?.checkVisibility() || {first}?.index >= 0"))?;
        let element = self.call("/element", json!({"using": "css selector", "value": selector}))?;
        let id = element.as_object().and_then(|fields| fields.values().next()?.as_str());
        self.call(&format!("/element/{}/click", id.context("no element")?), json!({})).map(drop)
    }

    /// Presses keys, wherever the focus is.
    pub fn press(&self, keys: &str) -> Result<()> {
        let stroke = |key: char| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key}));
        let strokes: Value = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes});
        self.call("/actions", json!({"actions": [keyboard]})).map(drop)
    }

    /// Presses Tab until an element that a selector finds has the focus.
    pub fn tab_to(&self, selector: &str) -> Result<()> {
        for _ in 0..100 {
            if self.evaluate(&format!("document.activeElement.matches({selector:?})"))? == true {
                return Ok(());
            }
            self.press(TAB)?;
        }
        anyhow::bail!("the keyboard does not reach {selector}")
    }

    /// Resizes the page. Firefox's window goes no narrower than 500 pixels.
    pub fn resize(&self, width: u32, height: u32) -> Result<()> {
        if self.firefox_home.is_some() {
            return self.call("/window/rect", json!({"width": width, "height": height})).map(drop);
        }
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size});
        self.call("/goog/cdp/execute", command).map(drop)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = http().delete(&self.url).call();
        let _ = self.driver.wait();
    }
}
