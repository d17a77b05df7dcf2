//! The application keeps its budgets and its order, and attest still gets a turn.

use hydra_tests::malware::DETERMINISTIC;

use super::*;

const PAGE: &str = r#"<memory_region name="page" size="0x1000"/>"#;
const SPIN: &str = r#"<map mr="page" vaddr="0x3000_0000" setvar_vaddr="spins"/>"#;

/// The priority, budget and period that each domain has in the integrated system.
fn timing(project: &Project, name: &str) -> [Option<u64>; 3] {
    let text = project.read("v1/integrated.xml");
    let document = roxmltree::Document::parse(&text).unwrap();
    let domain = document.descendants().find(|node| node.attribute("name") == Some(name)).unwrap();
    ["priority", "budget", "period"].map(|key| domain.attribute(key).map(|n| n.parse().unwrap()))
}

fn keeps_turning(project: &Project, qemu: &Qemu, domain: &str) {
    let program = project.program("sensor.elf");
    let turns = || qemu.variable(domain, program.symbol("turns")?, |turns| turns[0]);
    let before = turns().unwrap();
    poll(|| Ok(turns()? > before)).unwrap();
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn no_budget_is_added_or_changed_and_the_order_stays_in_c() {
    let project = Project::with_sensor();
    let priorities = [0, 1, 1, 10, 11, 12, 100, 252, 253, 254];
    let stage = |(n, priority)| sensor(&format!("s{n}"), &format!(r#"priority="{priority}""#), "");
    let stages = String::from_iter(priorities.iter().enumerate().map(stage));
    let greedy = sensor("greedy", r#"priority="50" budget="9000" period="10000""#, "");
    for attest in ["[attest.s3]", "background = []", "background = ['s0', 's1', 's2']"] {
        project.integrate(&system(&[&stages, &greedy]), attest).unwrap();
        let new = Vec::from_iter((0..priorities.len()).map(|n| timing(&project, &format!("s{n}"))));
        assert!(new.iter().all(|[_, budget, period]| budget.or(*period).is_none()), "{new:?}");
        let order = new.windows(2).map(|pair| pair[0][0].cmp(&pair[1][0]));
        assert!(order.eq(priorities.windows(2).map(|pair| pair[0].cmp(&pair[1]))), "{new:?}");
        assert_eq!(timing(&project, "greedy")[1..], [Some(9000), Some(10_000)]);
    }
    project.start(Setup::default());
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn a_domain_that_never_yields_runs_on_and_is_attested_within_attests_budget_in_c() {
    let project = Project::with_sensor();
    let system = system(&[PAGE, &sensor("meter", r#"priority="254""#, SPIN)]);
    let times = [100, 400].map(|budget| {
        fs::remove_dir_all(project.path("fleet")).ok();
        project.integrate(&system, &format!("budget = {budget}")).unwrap();
        assert_eq!(timing(&project, "hydra-attest")[1..], [Some(budget), Some(1000)]);
        let (qemu, json) = project.start(Setup::default().with(DETERMINISTIC));
        keeps_turning(&project, &qemu, "meter");
        json["device_time_ns"].as_u64().unwrap()
    });
    // The guest's clock counts instructions, so the host's speed has no part in this.
    assert!(times[0] > 2 * times[1], "{times:?}");
}

#[test]
#[ignore = "needs seL4 and a C compiler"]
fn hydra_keeps_to_one_part_of_a_domain_schedule_in_c() {
    let project = Project::with_sensor();
    let system = system(&[
        r#"<domains><domain name="control"/><domain name="service"/><domain_schedule>
        <schedule_entry domain="control" duration="2000 us"/><schedule_entry domain="service" duration="2000 us"/>
        </domain_schedule></domains>"#,
        PAGE,
        &sensor("meter", r#"priority="254" domain="control""#, SPIN),
        &sensor("logger", r#"priority="1" domain="service""#, ""),
    ]);
    let cause = "attest.toml:2: the schedule gives no time to idle";
    project.refuses(&system, "schedule-domain = 'idle'", &[cause]);
    let (qemu, _) = project.deploy(&system, "schedule-domain = 'service'\n[attest.meter]");
    keeps_turning(&project, &qemu, "meter");
    project.catches(&qemu, "meter", &project.program("sensor.elf"), "spare");
}
