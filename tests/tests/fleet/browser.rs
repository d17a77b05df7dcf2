//! The page, in real browsers.

use std::io::{Read, Write};
use std::net::TcpListener;

use anyhow::Result;
use hydra_tests::browser::{Browser, ENTER, ESCAPE};

use crate::rig::*;

const MARKUP: &str = r#"<img src=x onerror="alert(1)">&amp;'"#;
const NAMES: &str = "tbody a";

#[test]
#[ignore = "needs Chromium"]
fn in_chromium_an_operator_does_a_days_work() -> Result<()> {
    a_days_work(&Browser::chromium()?)
}

#[test]
#[ignore = "needs Firefox"]
fn in_firefox_an_operator_does_a_days_work() -> Result<()> {
    a_days_work(&Browser::firefox()?)
}

fn a_days_work(browser: &Browser) -> Result<()> {
    finds_the_changed_symbol_and_names_stay_text(browser)?;
    acts_by_keyboard_and_for_a_selection(browser)?;
    leaves_the_page_open(browser)
}

fn finds_the_changed_symbol_and_names_stay_text(browser: &Browser) -> Result<()> {
    let mut regions = example_release(32, 0).regions().to_vec();
    regions[2].symbols[0].name = MARKUP.into();
    let rig = Rig::running(60, Reference::new(Default::default(), regions));
    rig.run(&["reference", "add", "v0.bin", "--name", MARKUP])?;
    rig.run(&["device", "set", B, C, "--group", MARKUP])?;
    rig.run(&["reference", "assign", MARKUP, "--group", MARKUP])?;
    rig.write(1, GAIN);
    let watcher = rig.watch(&["--period", "30m"]);
    rig.wait_for_count("stale", 0);
    rig.run(&["ack", B, "--note", MARKUP])?;
    rig.recheck(B);

    browser.open(&watcher.page)?;
    browser.shows(".count.trusted b, .count.compromised b", &["1", "59"])?;
    let first_page = "[$$('section')[0].id, $$('tbody a')[0].text, $$('tbody a').length]";
    assert_eq!(browser.evaluate(first_page)?, json!(["findings", B, 50]));
    let controls = browser.texts("#session, [data-action], .pick")?;
    assert_eq!(controls, json!([]), "it is read-only by default");
    browser.click("#next")?;
    browser.until("$$('tbody a').length == 10")?;

    // Each filter narrows what the other filters show.
    browser.click(".count.trusted")?;
    browser.shows(".chip", &["Verdict: trusted"])?;
    browser.click("[name=group] option:nth-child(2)")?;
    browser.click("#filters button")?;
    browser.shows(NAMES, &[C])?;
    browser.click(".count.compromised")?;
    browser.shows(".chip", &["Verdict: compromised", &format!("Group: {MARKUP}")])?;
    browser.click(".chip")?;
    browser.shows(NAMES, &[B, C])?;
    browser.click(".stragglers")?;
    browser.shows(NAMES, &[B])?;
    browser.click("#search")?;
    browser.press(&format!("{MARKUP}{ENTER}"))?;
    browser.until("['search=%3C', 'stragglers'].every(part => location.search.includes(part))")?;
    let search_and_images = "[$$('#search')[0].value, document.images.length]";
    assert_eq!(browser.evaluate(search_and_images)?, json!([MARKUP, 0]));

    browser.resize(375, 700)?;
    let fits = "innerWidth <= 500 && $$('td, .count, select, dd, svg').every(e => e.checkVisibility() \
        && e.getBoundingClientRect().right <= innerWidth) && document.documentElement.scrollWidth <= innerWidth";
    browser.until(fits)?;
    browser.click(NAMES)?;
    browser.shows("h1 .badge, mark", &["compromised", MARKUP])?;
    browser.until(fits)?;
    assert!(browser.texts(".timeline div")?.as_array().unwrap().contains(&json!(MARKUP)));
    let cells = "$$('svg rect').map(r => [r.x.baseVal.value, getComputedStyle(r).fill])";
    assert_eq!(browser.evaluate(cells)?, json!([[1, "rgb(192, 32, 44)"]]));
    let foreign =
        "performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin))";
    let images_and_foreign = format!("[document.images.length, {foreign}.length]");
    assert_eq!(browser.evaluate(&images_and_foreign)?, json!([0, 0]));
    browser.resize(1280, 900)
}

fn acts_by_keyboard_and_for_a_selection(browser: &Browser) -> Result<()> {
    let rig = Rig::new(4);
    let watcher = rig.watch(&rig.with_operators(&["--period", "30m"]));
    (0..3).for_each(|device| rig.write_and_restore(device, GAIN));
    rig.command(&["recheck", "--group", "default"]).output()?;
    let last_event = |device: &str| {
        let event = &rig.json(&["history", device, "--kind", "ack,revoked,recheck"]).unwrap()[0];
        json!([event["kind"], event["by"], event["text"]])
    };

    browser.open(&format!("{}/devices/{A}", watcher.page))?;
    assert_eq!(browser.evaluate("$$('[data-action]').some(e => e.checkVisibility())")?, false);
    browser.tab_to("#session")?;
    browser.press(&format!("{ENTER}not the token of anyone{ENTER}"))?;
    browser.shows("#sign-in .problem", &["that needs an operator's token"])?;
    browser.press(ESCAPE)?;
    browser.tab_to("#session")?;
    browser.press(&format!("{ENTER}{ADA}{ENTER}"))?;
    browser.shows("#session", &["Sign out Ada Lovelace"])?;
    for keys in [ESCAPE.to_owned(), format!("reflashed{ENTER}")] {
        assert_eq!(rig.show(A)["cause"], "restored_write", "it acted without confirmation");
        browser.tab_to("[data-action=ack]")?;
        browser.press(ENTER)?;
        browser.shows("dialog[open] h2", &[&format!("Acknowledge {A}?")])?;
        browser.press(&keys)?;
    }
    browser.shows(".timeline .by", &["by Ada Lovelace"])?;
    assert_eq!(last_event(A), json!(["ack", "Ada Lovelace", "reflashed"]));

    let confirm = |action: &str, question: &str, note: &str| {
        browser.click(&format!("#selection [data-action={action}]"))?;
        browser.shows("dialog[open] h2", &[question])?;
        browser.press(note)?;
        browser.click("#confirm .primary")?;
        browser.shows("#picked, dialog[open]", &["0 selected"])
    };
    browser.open(&watcher.page)?;
    browser.click("#pick-page")?;
    confirm("ack", "Acknowledge 2 devices?", "both")?;
    assert_eq!([B, C].map(last_event), [0, 1].map(|_| json!(["ack", "Ada Lovelace", "both"])));
    browser.open(&format!("{}/?group=default&per_page=2", watcher.page))?;
    browser.click("#pick-all")?;
    confirm("recheck", "Recheck 4 devices?", "")?;
    assert_eq!(last_event("sim-00003")[0], "recheck");
    browser.until("!$$('#findings').length && $$('tbody .trusted').length == 2")?;
    browser.click(&format!(".pick[value={B}]"))?;
    confirm("revoke", &format!("Revoke {B}?"), "stolen")?;
    assert_eq!(rig.show(B)["verdict"], "revoked");

    // A page of another site must not be able to act, even if it knows the API token.
    let site = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", site.local_addr()?);
    let route = format!("{}/api/v1/devices/{A}/revoke", watcher.page);
    let page = format!(
        "HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n<form method=post enctype=text/plain action={route}></form><script>\
         fetch('{route}', {{method: 'POST', headers: {{authorization: 'Bearer {ADA}', 'content-type': 'application/json'}}}})\
         .finally(() => document.forms[0].submit())</script>"
    );
    std::thread::spawn(move || {
        for mut stream in site.incoming().map_while(Result::ok).take(4) {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(page.as_bytes());
        }
    });
    browser.open(&url)?;
    browser.until("location.pathname.endsWith('/revoke')")?;
    assert_eq!(rig.show(A)["revoked"], false);
    Ok(())
}

fn leaves_the_page_open(browser: &Browser) -> Result<()> {
    let rig = Rig::new(2);
    let watcher = rig.watch(&["--expiry", "3s"]);
    browser.open(&watcher.page)?;
    browser.shows("tbody .badge", &["trusted", "trusted"])?;
    browser.click("#search")?;
    browser.press("half a wo")?;
    rig.write(1, GAIN);
    browser.shows("tbody a, tbody .badge", &[B, "compromised", A, "trusted"])?;
    browser.press("rd")?;
    assert_eq!(browser.evaluate("document.activeElement.value")?, "half a word");

    watcher.signal(Signal::STOP)?;
    browser.shows("tbody .badge, .count.trusted b", &["?", "compromised", "stale"])?;
    watcher.signal(Signal::CONT)?;
    browser.shows("tbody .badge", &["compromised", "trusted"])?;
    drop(watcher);
    browser.until("$$('#offline')[0].checkVisibility() && !$$('.badge.trusted').length")
}
