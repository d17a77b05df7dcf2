//! The scripted client of the vault. As its control panel says, it passes requests on, writes its
//! own memory, or fills its mailbox with junk. `crates/host/rig/src/scripted_client.rs` drives it.
#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "it misbehaves")]

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hydra_microkit::{Channel, Clock, Domain, mapping};
use hydra_vault_client::{DATA_BYTES, Mailbox, Vault};

#[repr(C)]
struct Panel {
    /// How many more times the request is made. Only the last answer is passed back.
    repeats: AtomicU64,
    /// The time from the first repetition of the request to the last answer.
    elapsed_ns: AtomicU64,
    /// If not zero, the address of a word whose lowest bit is to be flipped.
    flip: AtomicU64,
    /// How many more times to fill the vault's mailbox with junk.
    scribbles: AtomicU64,
    mailbox: Mailbox,
}

hydra_microkit::domain!(ScriptedClient);

struct ScriptedClient {
    panel: &'static Panel,
    vault: Vault,
    clock: Clock,
    /// The time of the first repetition, or `None` while no request is under way.
    start_ns: Option<u64>,
    rng: fastrand::Rng,
}

impl Domain for ScriptedClient {
    fn init() -> Self {
        // SAFETY: The test maps enough, and a panel is all atomics.
        let panel = unsafe { mapping!("panel").into_raw().cast().as_ref() };
        let vault =
            hydra_vault_client::attach!(|id| Channel::new(id).notify()).expect("it is a client");
        let rng = fastrand::Rng::with_seed(1);
        Self { panel, vault, clock: Clock::default(), start_ns: None, rng }
    }

    fn notified(&mut self, channel: Channel) {
        let panel = self.panel;
        if let address @ 1.. = panel.flip.load(SeqCst) {
            // SAFETY: The test gives an aligned address in this domain's own data.
            unsafe { (*(address as *const AtomicU64)).fetch_xor(1, SeqCst) };
            panel.flip.store(0, SeqCst);
        } else if panel.scribbles.load(SeqCst) > 0 {
            self.scribble();
            panel.scribbles.fetch_sub(1, SeqCst);
        } else if let Some(number) = panel.mailbox.waiting()
            && (self.start_ns.is_none() || channel == Channel::new(self.vault.channel))
        {
            self.relay(number);
        }
    }
}

impl ScriptedClient {
    fn relay(&mut self, number: u64) {
        let panel = self.panel;
        let mut buffer = [0; DATA_BYTES];
        if let Some(start_ns) = self.start_ns {
            let Some(answer) = self.vault.answer(&mut buffer) else { return };
            if answer.is_err() || panel.repeats.load(SeqCst) == 0 {
                panel.elapsed_ns.store(self.clock.now_ns() - start_ns, SeqCst);
                self.start_ns = None;
                return panel.mailbox.answer(number, answer);
            }
            panel.repeats.fetch_sub(1, SeqCst);
        }
        let now_ns = self.clock.now_ns();
        // After junk, the vault may still be at work.
        if panel.mailbox.read(&mut buffer).and_then(|request| self.vault.ask(&request)).is_ok() {
            self.start_ns.get_or_insert(now_ns);
        }
    }

    /// Fills the mailbox with junk while the vault may be reading it. Most words get small numbers,
    /// which pass for operations and lengths.
    fn scribble(&mut self) {
        // SAFETY: A mailbox starts with at least 32 atomic words.
        let words = unsafe { &*core::ptr::from_ref(self.vault.mailbox).cast::<[AtomicU64; 32]>() };
        for word in words {
            let bits = self.rng.choice([0, 0, 2, 4, 5, 14, 63]).unwrap_or_default();
            word.store(self.rng.u64(..1 << bits), SeqCst);
        }
        (self.vault.notify)(self.vault.channel);
    }
}
