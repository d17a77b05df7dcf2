//! Boards that HYDRA knows only from their files, and entropy that comes from U-Boot.

use hydra_tests::third_party::{self, HYDRA_IP};
use hydra_tests::{COUNTING, recent_u_boot};

use super::trials::Trials;
use super::*;
use crate::self_test;

pub const GENERIC_VIRT: &str = include_str!("generic_virt.toml");

impl Project {
    /// Gives the project a kit of its own, in which the machine has another file, and the domains
    /// that were built for the board `domains_of`.
    pub fn change_board(&self, file: &str, domains_of: &str) {
        let board = MACHINE.board;
        self.run(&format!(
            r#"mkdir -p kit/board/{board} kit/domains; cp "$KIT/VERSION" kit
            ln -s "$KIT/domains/{domains_of}" kit/domains/{board}"#
        ));
        self.write(&format!("kit/board/{board}/board.toml"), file);
    }
}

#[test]
#[ignore = "needs seL4, U-Boot, a recent U-Boot, a C compiler and AArch64"]
fn the_vault_makes_keys_from_u_boots_seed_and_from_nothing_less_on_aarch64() {
    const NO_ENTROPY: i32 = hydra_vault_client::Error::NoEntropy as i32;
    let mut trials = Trials::new(Project::new());
    let project = &trials.project;
    let own = fs::read_to_string(in_checkout("board").join(MACHINE.board).join("board.toml"));
    let board =
        own.unwrap().replace("[boot]", "[boot]\nseed = true").replace("\nrng =", "\n# rng =");
    project.change_board(&board, MACHINE.board);
    project.compile(&in_checkout("examples/signer/signer.c"));
    project.write("signer.system", example("signer/signer.system"));
    trials.integrate("signer.system", "[vault.clients.signer]");
    trials.make_card("", &trials.update_rig.path("card.img"));
    let status = trials.project.program("signer.elf").symbol("status").unwrap().clone();
    let finish = |qemu: Qemu| {
        let read =
            || i32::from_le_bytes(qemu.bytes("signer", &status).unwrap().try_into().unwrap());
        wait_until(|| read() != -1);
        let json = trials.project.attest("a", &qemu, &[]);
        assert_trusted_without_crashes(&json);
        // The boot id's second part is the seed's share, or else the counter's epoch.
        (read(), json["boot_id"].as_str().unwrap()[16..].to_owned())
    };
    let boot = |rng: bool| {
        let setup = Setup { rng, ..Setup::default() };
        trials.update_rig.boot_from(recent_u_boot(), setup).unwrap()
    };

    // QEMU has put a seed in the device tree, and one draw is too few.
    let without_generator = boot(false);
    assert_contains(&without_generator.console(), "U-Boot has no entropy to give");
    let (answer, epoch) = finish(without_generator);
    assert_eq!(answer, NO_ENTROPY);
    let [first, second] = [(); 2].map(|()| finish(boot(true)));
    assert!(first.0 == 0 && first.1 != epoch && second.1 != first.1, "{first:?} {second:?}");
}

#[test]
#[ignore = "needs seL4, a recent U-Boot, the generic boards, a long run and AArch64"]
fn a_boards_file_alone_gives_the_console_and_the_watchdog_on_aarch64() {
    let folder = self_test::build(GENERIC_VIRT, ["generic", "debug"], &[]);
    let card = folder.path().join("card");
    fs::create_dir(&card).unwrap();
    fs::rename(folder.path().join("loader.img"), card.join("loader.img")).unwrap();
    let mut mkimage = Command::new("mkimage");
    mkimage.args("-T script -C none -d boot.cmd card/boot.scr".split(' '));
    succeeds(mkimage.current_dir(&folder));
    let drive = format!("if=none,id=card,format=raw,readonly=on,file=fat:{}", card.display());
    let environment = vec![("FIRMWARE", recent_u_boot())];
    let setup = Setup { environment, counter: false, ..Setup::default() }.with(COUNTING);
    let setup = setup.with(&["-drive", &drive, "-device", "virtio-blk-device,drive=card"]);
    let passed = self_test::results(&folder, setup).into_iter().filter(|it| it.ends_with("ok"));
    let parts = ["console", "caches", "entropy", "watchdog", "reset"];
    assert_eq!(Vec::from_iter(passed), parts.map(|part| format!("{part}: ok")));
}

#[test]
#[ignore = "needs seL4, QEMU 10, the generic boards, the system zcu102-echo_server, a long run and AArch64"]
fn the_zcu102_is_attested_through_sddfs_driver_on_aarch64() {
    let project = Project::new();
    let system = third_party::description("zcu102-echo_server").unwrap();
    for command in ["init", "integrate --attest attest.toml --out v1"] {
        succeeds(project.hydra_image(command).args(["--board", "zcu102", "--system"]).arg(&system));
    }
    project.provision("a", &format!("--ip {HYDRA_IP}"));
    let environment = vec![("IDENTITY", project.path("fleet/a/identity.bin"))];
    let ready = "DHCP request finished";
    let setup = Setup { board: "zcu102", ready, environment, ..Setup::default() };
    let mut qemu = Qemu::boot(&project.path("v1"), &setup).unwrap();
    third_party::reach_hydra(&qemu).unwrap();
    assert_trusted_without_crashes(&project.attest("a", &qemu, &[]));
    let program = Program::load(&system.with_file_name("echo0.elf")).unwrap();
    project.catches(&qemu, "client0", &program, "init");
    third_party::echo(&third_party::reach_echo(&mut qemu).unwrap(), b"still here").unwrap();
}

#[test]
#[ignore = "needs seL4, U-Boot and AArch64"]
fn a_draft_has_the_trees_uart_and_only_harmless_registers_on_aarch64() {
    let project = Project::new();
    project.write("board.dts", include_str!("board.dts"));
    project.run("dtc -q --pad 100 -o board.dtb board.dts");
    let draft = |tree: &str| {
        let line = format!("board --name {} --device-tree {tree} --out new", MACHINE.board);
        outcome(&mut project.hydra_image(&line))
    };
    assert_contains(&draft("board.dts").unwrap_err(), "compile a .dts with dtc");
    draft("board.dtb").unwrap();
    let file: toml::Table = project.read("new/board.toml").parse().unwrap();
    let expected: toml::Table = r#"
        memory.ram = [{ start = 0x4000_0000, end = 0xc000_0000 }]
        memory.reserved = [{ start = 0x8040_0000, end = 0x8050_0000 }, { start = 0xbf00_0000, end = 0xbf10_0000 }]
        devices.uart.registers = 0x1000_1000
        devices.uart.polled = { data = 0x40, status = 0x54, bit = 5, means_room = true }
        without_dma.gpio_10002000 = { start = 0x1000_2000, end = 0x1000_4000 }
    "#
    .parse()
    .unwrap();
    expected.iter().for_each(|(table, value)| assert_eq!(&file[table], value));
    assert_eq!(file["boot"]["image"].as_integer(), Some(MACHINE.loader as i64));
    assert_eq!(file["boot"]["fit"].as_integer(), Some(0x8100_0000));
    assert_contains(&draft("board.dtb").unwrap_err(), "exists already");
}
