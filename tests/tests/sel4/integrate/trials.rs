//! A trial knows whether the application works, with the declarations that `init` writes.

use hydra_tests::UpdateRig;

use super::*;

/// A device that U-Boot starts from its card, and the releases that are made for it.
pub struct Trials {
    pub project: Project,
    pub update_rig: UpdateRig,
    version: u64,
}

impl Trials {
    pub fn new(project: Project) -> Self {
        Self { project, update_rig: UpdateRig::new().unwrap(), version: 0 }
    }

    /// Integrates a system into the folder `v1`, with the file that `init` writes and its advice on
    /// updates taken. `more` follows that advice.
    pub fn integrate(&self, system: &str, more: &str) {
        let project = &self.project;
        let board = MACHINE.board;
        fs::remove_file(project.path("attest.toml")).ok();
        succeeds(&mut project.hydra_image(&format!("init --board {board} --system {system}")));
        let written = project.read("attest.toml");
        assert!(written.contains("# [recovery]\n# update = true\n"), "{written}");
        project.write("attest.toml", format!("{written}[recovery]\nupdate = true\n{more}"));
        let config = project.config;
        let line = format!("integrate --board {board} --config {config} --system {system}");
        succeeds(project.hydra_image(&line).args(["--attest", "attest.toml", "--out", "v1"]));
    }

    /// Signs what was integrated last as the next version, and returns its folder.
    pub fn publish(&mut self) -> PathBuf {
        self.version += 1;
        let name = format!("v{}", self.version);
        fs::rename(self.project.path("v1"), self.update_rig.path(&name)).unwrap();
        self.update_rig.sign(&name, "owner", self.version).unwrap();
        self.update_rig.path(&name)
    }

    /// Provisions the device `a`, and puts what was integrated last on its card.
    pub fn make_card(&mut self, provision: &str, card: &Path) {
        self.project.provision("a", provision);
        self.publish();
        self.update_rig
            .write_card("v1", self.project.path("fleet/a").to_str().unwrap(), card)
            .unwrap();
    }

    /// Puts what was integrated last on a card of HYDRA's own, and boots that.
    pub fn boot(&mut self, provision: &str, setup: Setup) -> Qemu {
        self.make_card(provision, &self.update_rig.path("card.img"));
        self.update_rig.boot(Setup { config: self.project.config, ..setup }).unwrap()
    }

    /// Signs per-device bytes as the next version, and updates the device to them and to `release`.
    pub fn send_data(&mut self, qemu: &Qemu, release: &Path, data: &str) -> Value {
        self.version += 1;
        let line = format!("sign-data --device fleet --out data --version {} {data}", self.version);
        let mut sign = self.project.hydra_image(&line);
        succeeds(
            sign.arg("--release").arg(release).arg("--key").arg(self.update_rig.path("owner.key")),
        );
        let data = self.project.path("data");
        let line =
            format!("update --soak 0 --release {} --data {}", release.display(), data.display());
        self.project.operate(qemu, &line)
    }

    /// Updates the device to what was integrated last, with the default settings.
    pub fn update(&mut self, qemu: &Qemu) -> Value {
        let line = format!("update --release {}", self.publish().display());
        self.project.operate(qemu, &line)
    }
}

/// Builds a domain of an example, with a statement put first in its `init`.
fn build(project: &Project, name: &str, statement: &str) {
    let source = project.read(&format!("{name}.c"));
    let body = source.find("void init(void)").and_then(|at| Some(at + source[at..].find('{')? + 1));
    let (before, after) = source.split_at(body.unwrap());
    project.write("changed.c", format!("#include <hydra_app.h>\n{before}{statement}{after}"));
    project.compile_as(&project.path("changed.c"), name, "", GNU_LD);
}

#[test]
#[ignore = "needs seL4, U-Boot and a C compiler"]
fn from_a_card_a_release_is_kept_only_if_nothing_crashes_and_it_reports_healthy_in_c() {
    const CRASH: &str = "volatile uintptr_t nowhere = 8; *(volatile int *)nowhere = 1;";
    const REPORTS: &str = "health-reports = ['pump']\n";
    let mut trials = Trials::new(Project::new());
    let examples = in_checkout("examples");
    let copy = format!("cp '{0}'/pump/pump.* '{0}'/gateway/*.[chs]* .", examples.display());
    trials.project.run(&copy);
    build(&trials.project, "pump", "");
    trials.integrate("pump.system", "");
    let qemu = trials.boot("", Setup::default());

    build(&trials.project, "pump", CRASH);
    trials.integrate("pump.system", "");
    let outcome = trials.update(&qemu);
    assert_ends(&outcome, "rolled_back", "pump crashed in init at 0x");
    assert_eq!(outcome["crash"]["address"], 8);

    for name in ["inside.c", "outside.c"] {
        trials.project.compile(&trials.project.path(name));
    }
    build(&trials.project, "gateway", CRASH);
    trials.integrate("gateway.system", "[replicate.gateway]\ncopies = 3");
    assert_ends(&trials.update(&qemu), "rolled_back", "gateway crashed in init at 0x");

    build(&trials.project, "pump", "");
    trials.integrate("pump.system", &format!("{REPORTS}trial-seconds = 5"));
    let outcome = trials.update(&qemu);
    assert!(outcome["result"] == "rolled_back", "{outcome}");
    assert!(outcome["unhealthy"] == json!(["pump"]), "{outcome}");

    build(&trials.project, "pump", "hydra_report_healthy();");
    trials.integrate("pump.system", REPORTS);
    assert_ends(&trials.update(&qemu), "done", "it keeps version 5");
    assert_eq!(trials.project.attest("a", &qemu, &[])["verdict"], "trusted");
}

#[test]
#[ignore = "needs seL4, U-Boot and a C compiler"]
fn from_a_card_per_device_bytes_are_added_changed_and_inherited_in_c() {
    let mut trials = Trials::new(Project::new());
    trials.project.run(&format!("cp '{}'/pump.* .", in_checkout("examples/pump").display()));
    let integrate = |trials: &Trials, statement: &str| {
        build(&trials.project, "pump", statement);
        let attest = "[recovery]\nupdate = true\n[attest.pump]\nper-device = ['trim']";
        trials.project.integrate(&example("pump/pump.system"), attest).unwrap();
    };
    let trim_of = |trials: &Trials, qemu: &Qemu| {
        assert_trusted_without_crashes(&trials.project.attest("a", qemu, &[]));
        qemu.bytes("pump", trials.project.program("pump.elf").symbol("trim").unwrap()).unwrap()
    };
    build(&trials.project, "pump", "");
    trials.integrate("pump.system", "");
    let qemu = trials.boot("", Setup::default());
    let typed = trials.project.read("fleet/a/device.toml") + "# On the second floor.\n";
    trials.project.write("fleet/a/device.toml", typed);

    const CRASHES_IF_BAD: &str = "if (*(volatile char *)&trim == 'b') __builtin_trap();";
    integrate(&trials, CRASHES_IF_BAD);
    let release = trials.publish();
    for (trim, result) in [("good", "done"), ("bad!", "rolled_back"), ("fine", "done")] {
        trials.project.write("a.trim", trim);
        let outcome = trials.send_data(&qemu, &release, "--data pump/trim={id}.trim");
        assert!(
            outcome["result"] == result && outcome["before"]["verdict"] == "trusted",
            "{outcome}"
        );
        assert_eq!(trim_of(&trials, &qemu), trim.replace("bad!", "good").as_bytes());
    }
    assert_contains(&trials.project.read("fleet/a/device.toml"), "# On the second floor.");

    integrate(&trials, "");
    let line = format!("update --soak 0 --release {}", trials.publish().display());
    assert_ends(&trials.project.operate(&qemu, &line), "done", "it keeps version");
    assert_eq!(trim_of(&trials, &qemu), b"fine");
}
