//! What cannot work is refused, with the line and the fix.

use super::*;

const SYSTEM: &str = r#"<system>
  <memory_region name="table" size="0x1000"/>
  <protection_domain name="other" priority="50">
    <program_image path="own-stack.elf"/>
    <irq irq="40" id="3"/>
  </protection_domain>
  <protection_domain name="app" priority="100">
    <program_image path="spinner.elf"/>
    <map mr="table" vaddr="0x2000_0000"/>
  </protection_domain>
</system>"#;

#[test]
#[ignore = "needs seL4"]
fn each_clash_names_its_line_and_its_fix() {
    let project = Project::new();
    let target = "[attest.app]\nfixed = ['table']";
    project.integrate(SYSTEM, target).unwrap();

    let crowd: String = (0..56).map(|n| format!(r#"<protection_domain name="d{n}"><program_image path="spinner.elf"/></protection_domain>"#)).collect();
    let size = r#"size="0x1000""#;
    let placed = |address: u64| format!(r#"{size} phys_addr="{address}""#);
    for (from, to, expected) in [
        (r#""other""#, r#""hydra-attest""#, ["app.system:3:", "rename hydra-attest"]),
        (size, &placed(MACHINE.uart), ["app.system:2:", r#"add "uart" to `keeps`"#]),
        (size, &placed(MACHINE.dma + 0x1_0000), ["app.system:2:", "declare it mutable"]),
        (r#"irq="40""#, MACHINE.nic_irq, ["app.system:5:", r#"add "nic" to `keeps`"#]),
        (r#""100""#, r#""100" budget="10" period="1000""#, ["app.system:7:", "raise it"]),
        ("0x2000_0000", "0x20_0000", ["app.system:9:", "overlap"]),
        (size, r#"size="0xc00_0000" page_size="0x1000""#, ["app.system:2:", "too large to boot"]),
        (
            "<system>",
            r#"<system><memory_region name="huge" size="0x1_0000_0000"/>"#,
            ["app.system:1:", "too large to boot"],
        ),
        (size, r#"size="0x8020_0000""#, ["app.system:2:", "GiB; split it"]),
        ("</system>", &format!("{crowd}</system>"), ["app.system:11:", "merge or remove some"]),
        ("spinner.elf", "gone.elf", ["app.system:7:", "gone.elf is in none of"]),
    ] {
        project.refuses(&SYSTEM.replace(from, to), target, &expected);
    }
    let nested = SYSTEM
        .replacen("</protection_domain>", "", 1)
        .replace("</system>", "</protection_domain></system>");
    let expected = ["attest.toml:2:", "take `restart` out"];
    project.refuses(&nested, "[attest.app]\nrestart = true", &expected);

    for (attest, expected) in [
        ("[attest.ap]", ["attest.toml:2:", "it has other, app"]),
        (
            "[attest.app]\nfixed = ['tabel']",
            ["attest.toml:3:", "no region, section or symbol tabel"],
        ),
        ("[attest.app]\nfixed = ['init']\nmutable = ['init']", ["attest.toml:4:", "keep one"]),
        (
            "[attest.app]\nper-device = ['.text']\nmutable = ['init']",
            ["attest.toml:4:", "keep one"],
        ),
        ("[attest.app]\nfixd = []", ["attest.toml: line 3", "unknown field `fixd`"]),
        ("keeps = ['nic']\n[attest.app]", ["attest.toml", "add [network]"]),
        ("keeps = ['disk', 'rng']\n[attest.app]", ["attest.toml", "add [boot-id]"]),
        (
            "keeps = ['nic']\nnetwork = { domain = 'other', channel = 3 }\n[attest.app]",
            ["app.system:5:", "choose another at attest.toml:3"],
        ),
        (
            "keeps = ['nic']\nnetwork = { domain = 'app', channel = 3 }\n[attest.app]",
            ["attest.toml:3:", "no symbol hydra_requests"],
        ),
        ("background = ['app']\n[attest.app]", ["app.system:3:", "add other there too"]),
        ("budget = 2000", ["attest.toml:2:", "from 20 µs up to `period`"]),
        (
            "identity-address = 0x900_0000",
            ["attest.toml:2:", "not the start of a page in the board's RAM"],
        ),
        ("on-locked-write = 'ignore'\n[attest.app]", ["attest.toml:2:", "stall, abort or stop"]),
    ] {
        project.refuses(SYSTEM, attest, &expected);
    }
}
