//! The domain that stands in for a replicated domain. It has that domain's channels and shared
//! memory, and is the parent of the copies.
#![no_std]
#![no_main]

mod machine;

use hydra_microkit::{Channel, Domain, arch, mapping, wait};
use hydra_voter::Voter;

use machine::Sel4;

hydra_microkit::domain!(VoterDomain);

/// Keeps the routines in this program, where `hydra-image` finds them to give them to the copies.
#[used]
static ROUTINES: [unsafe extern "C" fn(); 3] =
    [arch::trap_syscall, arch::save_floats, arch::load_floats];

struct VoterDomain;

impl Domain for VoterDomain {
    fn init() -> Self {
        let settings = mapping!("settings").into_constant();
        Voter::new(Sel4::new(settings, mapping!("faults").into_shared()), settings).run();
        loop {
            wait();
        }
    }

    fn notified(&mut self, _: Channel) {}
}
