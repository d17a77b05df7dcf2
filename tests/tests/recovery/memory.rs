//! Reset, heal and erase.

use hydra_files::Offers;
use hydra_manifest::List;
use hydra_protocol::{CommandError, PAGE, PIECE, Piece, Request, Sealed, Service};
use hydra_recovery::commands::{Heal, Opcode, PageNumber};
use hydra_sim::{example_offers, example_release, example_vault};
use hydra_verifier::Verdict;

use crate::rig::*;

const HEAL: Operation = Operation::Heal(Vec::new());

fn infected() -> Wire {
    let mut wire = Wire::new(example(&[Service::Reset, Service::Heal, Service::Erase]));
    wire.device.flip("workload", CODE).unwrap();
    wire.device.write("workload", &[TABLES + 0x5001], 0).unwrap();
    wire
}

fn is_trusted(wire: &mut Wire) -> bool {
    wire.is_trusted_as(&example(&[Service::Reset, Service::Heal, Service::Erase]))
}

#[test]
fn a_reset_shows_a_new_boot_id_and_clean_memory() {
    for seed in 0..20 {
        let mut wire = infected();
        let old = wire.welcome().boot_id;
        wire.make_lossy(seed);
        let outcome = wire.run(&Operation::Reset);
        assert_ends(&outcome, Effect::Done, "new boot id");
        let new = wire.welcome().boot_id;
        assert_eq!(new.count.get(), old.count.get() + 1);
        assert_eq!(outcome.boot_id, Some(new.to_string()));
    }
}

#[test]
fn a_reset_that_never_arrives_or_brings_the_malware_back_is_not_done() {
    let mut wire = infected();
    wire.withhold(Opcode::Reset);
    assert_eq!(wire.run(&Operation::Reset).effect, Effect::Unreachable);

    let first = Published::example(1, Behaviour::Infected);
    let outcome = Wire::with_card(&first).run(&Operation::Reset);
    assert_ends(&outcome, Effect::Compromised, "it rebooted, but");
}

#[test]
fn healing_sends_only_what_differs_and_restarts_without_a_reboot() {
    let mut wire = infected();
    let boot_id = wire.welcome().boot_id;
    let outcome = wire.run(&HEAL);
    assert_ends(&outcome, Effect::Done, "2 pages sent back and workload restarted");
    let starts = Vec::from_iter(outcome.pages.iter().map(|run| run.start));
    assert_eq!(starts, [CODE & !0xfff, TABLES + 0x5000]);
    let pieces = wire.sent.iter().filter_map(|sent| KEYS.open::<Piece>(sent));
    assert_eq!(pieces.count(), (2 * PAGE).div_ceil(PIECE));
    assert!(is_trusted(&mut wire) && wire.device.restarts() == 1);
    assert_eq!(wire.welcome().boot_id, boot_id);

    // The device's record of writes lasts until a reboot, so reboot before asking again.
    wire.device.reboot();
    assert_ends(&wire.run(&HEAL), Effect::Done, "nothing was done");
    let outcome = wire.run(&Operation::Heal(vec!["workload".into()]));
    assert_ends(&outcome, Effect::Done, "workload restarted");
    assert_eq!(wire.device.restarts(), 1);
}

#[test]
fn healing_a_restored_write_restarts_the_writer_or_is_not_done() {
    let restore = |wire: &mut Wire| wire.device.write("workload", &[TABLES; 2], 0).unwrap();
    let mut wire = Wire::new(example(&[Service::Heal]));
    restore(&mut wire);
    let outcome = wire.run(&HEAL);
    assert_ends(&outcome, Effect::Done, "workload restarted");
    assert_eq!(wire.device.restarts(), 1);
    assert_eq!(outcome.before.unwrap().written[0].start, TABLES);
    assert!(outcome.needs_reboot.is_empty());

    let offers = Offers { healable: [].into(), ..example_offers(&[Service::Heal]) };
    let mut wire = Wire::new(example_release(8, 0).with_offers(offers));
    restore(&mut wire);
    assert_ends(&wire.run(&HEAL), Effect::Refused, "use `reset`");
}

#[test]
fn healing_a_client_of_the_vault_says_that_it_needs_a_reboot() {
    let vault = example_vault(&["workload", "other"]);
    let mut wire = Wire::new(example(&[Service::Heal]).with_vault(Some(vault)));
    assert!(wire.run(&Operation::Heal(vec!["workload".into()])).needs_reboot.is_empty());
    wire.device.write("workload", &[TABLES], 0).unwrap();
    let outcome = wire.run(&HEAL);
    assert_ends(&outcome, Effect::Done, "needs a reboot");
    assert_eq!(outcome.needs_reboot, ["workload"]);
}

#[test]
fn each_command_shows_what_it_has_destroyed() {
    let old = good(1);
    let new = good(2);
    for operation in [Operation::Reset, HEAL, Operation::Erase, update_to(&new)] {
        let mut wire = Wire::with_card(&old);
        // Digests from before the flip must not hide it.
        assert!(wire.is_trusted_as(&old.reference));
        wire.device.flip("workload", CODE).unwrap();
        wire.device.write("workload", &[TABLES; 2], 0).unwrap();
        let outcome = wire.run(&operation);
        assert_eq!(outcome.effect, Effect::Done, "{outcome:?}");
        let before = outcome.before.unwrap();
        assert_eq!(before.verdict, Verdict::Compromised);
        assert_eq!([before.differences[0].start, before.written[0].start], [CODE & !0xfff, TABLES]);
    }
}

#[test]
fn a_device_that_does_not_report_its_state_gets_no_command() {
    for operation in [Operation::Reset, HEAL, Operation::Erase] {
        let mut wire = infected();
        wire.hook = Box::new(|_, datagram| Sealed::<Request>::peek(datagram).is_none());
        assert_eq!(wire.run(&operation).effect, Effect::Unreachable);
        assert_eq!((wire.welcome().boot_id.count.get(), wire.device.restarts()), (1, 0));
    }
}

#[test]
fn more_pages_than_a_batch_are_healed_over_a_bad_link() {
    let mut wire = infected();
    for page in 0..96 {
        wire.device.flip("workload", TABLES + page * PAGE as u64).unwrap();
    }
    wire.make_lossy(1);
    assert_ends(&wire.run(&HEAL), Effect::Done, "97 pages sent back");
    assert!(is_trusted(&mut wire));
}

#[test]
fn malware_that_comes_back_after_each_healing_is_reported() {
    let mut wire = infected();
    let mut seen = 0;
    wire.hook = Box::new(move |device, _| {
        if std::mem::replace(&mut seen, device.restarts()) != seen {
            device.flip("workload", CODE).unwrap();
        }
        true
    });
    assert_ends(&wire.run(&HEAL), Effect::Compromised, "use `reset`");
}

/// Sends an authentic heal command for any pages, as no honest verifier would. Returns its error.
fn plant(wire: &mut Wire, staged: &[u8], places: &[(u8, u32)]) -> Option<CommandError> {
    let place = |&(region, page): &(u8, u32)| PageNumber { region, page: page.into() };
    let pages = List::new(&Vec::from_iter(places.iter().map(place))).unwrap();
    let mut session = wire.open().0;
    let heal = Heal { regions: 0.into(), pages };
    let stop = block_on(session.execute(wire, staged, Opcode::Heal, &heal)).err()?;
    CommandError::ALL.iter().copied().find(|error| stop.is(*error))
}

#[test]
fn the_device_key_plants_no_page() {
    let mut wire = Wire::new(example(&[Service::Reset, Service::Heal, Service::Erase]));
    let code = wire.device.reference().regions()[0].bytes.clone();
    let mut changed = code.clone();
    changed[2 * PAGE - 1] ^= 1;
    for (staged, places, error) in [
        (&changed, &[(0, 0), (0, 1)][..], CommandError::WrongPage),
        (&code, &[(0, 1), (0, 0)], CommandError::WrongPage),
        (&code, &[(2, 0)], CommandError::WrongPage),
        (&code, &[(0, 2)], CommandError::Malformed),
        (&code, &[(0, u32::MAX)], CommandError::Malformed),
        (&code, &[(3, 0)], CommandError::Malformed),
    ] {
        assert_eq!(plant(&mut wire, staged, places), Some(error), "{places:?}");
    }
    assert!(is_trusted(&mut wire) && wire.device.restarts() == 0);
    assert_eq!(plant(&mut wire, &code, &[(0, 0), (0, 1)]), None);
}

#[test]
fn a_domain_that_must_not_be_restarted_is_refused_at_both_ends() {
    let offers = Offers { healable: [].into(), ..example_offers(&[Service::Heal]) };
    let mut wire = Wire::new(example_release(8, 0).with_offers(offers));
    wire.device.flip("workload", CODE).unwrap();
    assert_ends(&wire.run(&HEAL), Effect::Refused, "must not be; use `reset`");
    let code = wire.device.reference().regions()[0].bytes.clone();
    assert_eq!(plant(&mut wire, &code, &[(0, 0), (0, 1)]), Some(CommandError::NotRestartable));
    assert_eq!(wire.device.restarts(), 0);
}

#[test]
fn an_erase_wipes_what_is_declared_and_no_more() {
    let mut wire = infected();
    wire.make_lossy(2);
    assert_ends(&wire.run(&Operation::Erase), Effect::Done, "measured as zeros: workload/log");
    let (log, beyond) = wire.device.erasable().split_at(6000);
    assert!(log.iter().all(|byte| *byte == 0) && !beyond.is_empty() && !beyond.contains(&0));
    assert_eq!(wire.device.restarts(), 1);
}

#[test]
fn an_erase_that_leaves_anything_but_zeros_is_not_believed() {
    let mut wire = infected();
    wire.garble = |response| response.result.payload[31] ^= 1;
    assert_ends(&wire.run(&Operation::Erase), Effect::Compromised, "did not measure as zeros");
}
