//! `hydra-image init`, and the advice of `integrate`: each leads to a system that works.

use super::*;

/// Returns a system that needs every list of `attest.toml`, and that occupies the default addresses
/// of HYDRA's identity and buffers.
fn demanding() -> String {
    let driver = &format!(
        r#"<map mr="slots" vaddr="0x3000_0000" cached="false"/><irq irq="{}" id="0"/>
        <map mr="uart" vaddr="0x3100_0000" cached="false"/><map mr="low" vaddr="0x3200_0000"/>"#,
        MACHINE.other_irq
    );
    let at = |name: &str, size: u64, address: u64| {
        format!(r#"<memory_region name="{name}" size="{size:#x}" phys_addr="{address:#x}"/>"#)
    };
    let runner = r#"<map mr="jit" vaddr="0x3000_0000" perms="rwx"/><map mr="plugin" vaddr="0x3100_0000" perms="rx"/>"#;
    let boss = format!(
        r#"<map mr="plugin" vaddr="0x3100_0000"/><map mr="high" vaddr="0x3200_0000"/>{}"#,
        sensor("disk", r#"priority="30" id="1""#, driver)
    );
    system(&[
        &at("slots", 0x1000, MACHINE.other_dma[0]),
        &at("uart", 0x1000, MACHINE.uart),
        &at("low", 0x1_0000, MACHINE.identity),
        &at("high", 0x1_0000, MACHINE.dma),
        r#"<memory_region name="jit" size="0x1000"/><memory_region name="plugin" size="0x1000"/>"#,
        &sensor("boss", r#"priority="40""#, &boss),
        &sensor("runner", r#"priority="10""#, runner),
    ])
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn init_writes_every_declaration_with_its_reason_in_c() {
    let project = Project::with_sensor();
    project.write("app.system", demanding());
    let init =
        || outcome(project.hydra_image("init --system app.system --board").arg(MACHINE.board));
    init().unwrap();
    let starter = project.read("attest.toml");
    for expected in [
        "disk can reach all RAM by DMA, through slots",
        "boss controls disk, which is trusted",
        "\nkeeps = [\"uart\"]\n",
        "\ndrivers = [\"disk\"]\n",
        "\ntrusted = [\"disk\", \"boss\"]\n",
        "\nwritable-code = [\"jit\"]\n",
        "\nunmeasured-code = [\"plugin\"]\n",
        "\nbackground = [\"runner\"]\n",
        "# fixed = [\".sensor_settings\"]",
    ] {
        assert!(starter.contains(expected), "{expected}: {starter}");
    }
    let error = init().unwrap_err();
    assert!(error.contains("exists already") && project.read("attest.toml") == starter, "{error}");

    project.integrate(&demanding(), &starter.replace("version = 1", "")).unwrap();
    project.start(Setup { ready: "", ..Setup::default() });
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn one_refusal_gives_all_the_lines_that_are_missing_in_c() {
    let project = Project::with_sensor();
    let error = project.integrate(&demanding(), "").unwrap_err();
    let (_, lines) = error.split_once("put these lines below `version`:").expect(&error);
    project.integrate(&demanding(), lines).unwrap();
}
