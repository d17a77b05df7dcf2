//! Drives a real browser: Chromium through WebDriver, and Firefox through its own Marionette.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{TIMEOUT, guarded, http, poll};

/// WebDriver's codes for keys.
pub const TAB: &str = "\u{e004}";
/// See [`TAB`].
pub const ENTER: &str = "\u{e007}";
/// See [`TAB`].
pub const ESCAPE: &str = "\u{e00c}";

/// A session. The browser can look up no name, so it reaches only loopback.
pub struct Browser {
    process: Child,
    remote: Remote,
}

enum Remote {
    WebDriver(String),
    Marionette(TcpStream, #[expect(dead_code, reason = "the profile is deleted with it")] TempDir),
}

impl Browser {
    /// Starts Chromium.
    pub fn chromium() -> Result<Self> {
        let mut process =
            guarded("chromedriver".as_ref()).arg("--port=0").stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(process.stdout.as_mut().context("no pipe")?)
            .lines()
            .map_while(Result::ok);
        let ready =
            lines.find(|line| line.contains("successfully on port")).context("it did not start")?;
        let port = ready.trim_end_matches('.').rsplit(' ').next().unwrap_or_default();
        let url = format!("http://127.0.0.1:{port}/session");
        let mut browser = Self { process, remote: Remote::WebDriver(url.clone()) };
        let args = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--window-size=1280,900",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({"alwaysMatch": {"goog:chromeOptions": {"args": args}}});
        let session = browser.call("", "", json!({"capabilities": wanted}))?;
        browser.remote = Remote::WebDriver(format!(
            "{url}/{}",
            session["sessionId"].as_str().context("no session")?
        ));
        Ok(browser)
    }

    /// Starts Firefox.
    pub fn firefox() -> Result<Self> {
        let profile = tempfile::tempdir()?;
        let preferences = [
            ("marionette.port", "0"),
            ("network.dns.disabled", "true"),
            ("network.proxy.type", "0"),
        ];
        let preferences =
            preferences.map(|(name, value)| format!("user_pref({name:?}, {value});\n"));
        std::fs::write(profile.path().join("user.js"), preferences.concat())?;
        let mut command = guarded("firefox".as_ref());
        command
            .args(["--headless", "--marionette", "--no-remote", "--profile"])
            .arg(profile.path());
        let process = command
            .env("HOME", profile.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let port = || {
            std::fs::read_to_string(profile.path().join("MarionetteActivePort"))
                .ok()?
                .trim()
                .parse::<u16>()
                .ok()
        };
        poll(|| Ok(port().is_some()))?;
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port().unwrap_or_default()))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        receive(&stream).context("no greeting")?;
        let browser = Self { process, remote: Remote::Marionette(stream, profile) };
        browser.call("", "NewSession", json!({})).map(|_| browser)
    }

    /// One command, by its path in WebDriver and its name in Marionette.
    fn call(&self, path: &str, name: &str, parameters: Value) -> Result<Value> {
        let mut answer: Value = match &self.remote {
            Remote::WebDriver(url) => {
                let mut response =
                    http().post(format!("{url}{path}")).send(parameters.to_string())?;
                let text = response.body_mut().read_to_string()?;
                ensure!(response.status().is_success(), "{path}: {text}");
                serde_json::from_str(&text)?
            }
            Remote::Marionette(stream, _) => {
                let message = json!([0, 0, format!("WebDriver:{name}"), parameters]).to_string();
                (&*stream).write_all(format!("{}:{message}", message.len()).as_bytes())?;
                let mut answer = receive(stream)?;
                ensure!(answer[2].is_null(), "{name}: {}", answer[2]["message"]);
                answer[3].take()
            }
        };
        Ok(answer["value"].take())
    }

    /// Loads a page.
    pub fn open(&self, url: &str) -> Result<()> {
        self.call("/url", "Navigate", json!({"url": url})).map(drop)
    }

    /// The value of an expression in the page, in which `$$` lists what a selector finds.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        let script =
            format!("const $$ = s => [...document.querySelectorAll(s)]; return {expression}");
        self.call("/execute/sync", "ExecuteScript", json!({"script": script, "args": []}))
    }

    /// Waits until that is true. The page may be loading meanwhile.
    pub fn until(&self, condition: &str) -> Result<()> {
        let condition = format!("document.readyState == 'complete' && Boolean({condition})");
        let waited = poll(|| Ok(self.evaluate(&condition).is_ok_and(|value| value == true)));
        waited
            .with_context(|| format!("{condition}: {:?}", self.evaluate("document.body.innerText")))
    }

    /// The text of each element that a selector finds.
    pub fn texts(&self, selector: &str) -> Result<Value> {
        self.evaluate(&format!("$$({selector:?}).map(e => e.textContent)"))
    }

    /// Waits until those are as expected.
    pub fn shows(&self, selector: &str, texts: &[&str]) -> Result<()> {
        self.until(&format!(
            "$$({selector:?}).map(e => e.textContent).join('|') == {}",
            json!(texts.join("|"))
        ))
    }

    /// Waits for an element to show, and clicks it.
    pub fn click(&self, selector: &str) -> Result<()> {
        self.until(&format!(
            "$$({selector:?})[0]?.checkVisibility() || $$({selector:?})[0]?.index >= 0"
        ))?;
        let element = self.call(
            "/element",
            "FindElement",
            json!({"using": "css selector", "value": selector}),
        )?;
        let id = element
            .as_object()
            .and_then(|one| one.values().next()?.as_str())
            .context("no element")?;
        self.call(&format!("/element/{id}/click"), "ElementClick", json!({"id": id})).map(drop)
    }

    /// Presses keys, wherever the focus is.
    pub fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|way| json!({"type": way, "value": key})));
        let keyboard =
            json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.call("/actions", "PerformActions", json!({"actions": [keyboard]})).map(drop)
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

    /// Firefox goes no narrower than about 450 pixels.
    pub fn resize(&self, width: u32, height: u32) -> Result<()> {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let parameters = match self.remote {
            Remote::WebDriver(_) => {
                json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size})
            }
            Remote::Marionette(..) => size,
        };
        self.call("/goog/cdp/execute", "SetWindowRect", parameters).map(drop)
    }
}

/// A message of Marionette is its length, a colon, and JSON.
fn receive(mut stream: &TcpStream) -> Result<Value> {
    let mut length = Vec::new();
    BufReader::with_capacity(1, stream).read_until(b':', &mut length)?;
    let mut message = vec![0; str::from_utf8(&length)?.trim_end_matches(':').parse()?];
    stream.read_exact(&mut message)?;
    Ok(serde_json::from_slice(&message)?)
}

impl Drop for Browser {
    fn drop(&mut self) {
        match &self.remote {
            Remote::WebDriver(url) => _ = http().delete(url).call(),
            Remote::Marionette(stream, _) => {
                let message = json!([0, 0, "Marionette:Quit", {}]).to_string();
                let _ = (write!(&*stream, "{}:{message}", message.len()), receive(stream));
            }
        }
        let _ = self.process.wait();
    }
}
