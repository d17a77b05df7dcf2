//! Makes requests of the vault through the scripted client, `tests/hostile/src/bin/puppet.rs`.
//!
//! Both sides share a control panel: a region of memory that the rig reaches through the debugger.

use anyhow::Result;
use hydra_vault_client::{DATA_BYTES, Error, Request};

use crate::{Qemu, Variant, poll};

/// The address of a client's measured data, which the client can write but should not.
pub const FIXED: u64 = 0x1000_0000;

const PANEL_BYTES: u64 = 0x5000;

// The indices of the panel's words. From `ASKED` on, the panel is a mailbox as in `hydra_vault.h`.
const REPEATS: u64 = 0;
const ELAPSED_NS: u64 = 1;
const FLIP: u64 = 2;
const SCRIBBLES: u64 = 3;
const ASKED: u64 = 4;
const ANSWERED: u64 = 5;
const OPERATION: u64 = 7;
const STATUS: u64 = 14;
const LENGTH: u64 = 15;
const DATA: u64 = 16;

const CLIENTS: [&str; 2] = ["alice", "mallory"];

pub type Answer = Result<Vec<u8>, Error>;

/// A scripted client in a running device: 0 is `alice`, and 1 is `mallory`.
pub struct ScriptedClient<'a>(pub &'a Qemu, pub usize);

fn panel(number: usize) -> u64 {
    0xb100_0000 + number as u64 * PANEL_BYTES
}

impl Variant {
    /// Adds both scripted clients beside the workload, and a domain that wakes them regularly.
    pub fn with_vault_clients(self) -> Self {
        let mut domains = String::new();
        let mut rest = String::new();
        for (number, name) in CLIENTS.into_iter().enumerate() {
            domains += &format!(
                r#"<protection_domain name="{name}" id="{}" priority="20" stack_size="0x1_0000">
                  <program_image path="puppet.elf"/>
                  <map mr="{name}_panel" vaddr="0x3000_0000" hydra:as="panel"/><map mr="{name}_fixed" vaddr="{FIXED}"/>
                  <hydra:attestable name="code" elf="code"/><hydra:attestable name="fixed" mr="{name}_fixed"/>
                  <hydra:restart/><hydra:vault_client/>
                </protection_domain>"#,
                number + 2
            );
            rest += &format!(
                r#"<memory_region name="{name}_panel" phys_addr="{}" size="{PANEL_BYTES}"/>
                <memory_region name="{name}_fixed" page_size="0x1000" size="0x4_0000"/>
                <channel><end pd="metronome" id="{number}"/><end pd="{name}" id="0" notify="false"/></channel>"#,
                panel(number)
            );
        }
        let metronome = r#"<protection_domain name="metronome" priority="21" budget="100" period="5000">
            <program_image path="metronome.elf"/></protection_domain>"#;
        let anchor = "<!-- Parses whatever";
        self.replace(anchor, &(domains + anchor)).in_system(&(rest + metronome))
    }
}

impl ScriptedClient<'_> {
    /// Makes a request, and waits for its answer.
    pub fn ask(&self, request: &Request) -> Result<Answer> {
        self.start(request, 1).and_then(|()| self.answer())
    }

    /// Makes the client repeat a request `times` times, or until it fails.
    pub fn start(&self, request: &Request, times: u64) -> Result<()> {
        let Request { operation, number, flags, inputs } = *request;
        let head = [operation as u64, number, flags.0]
            .into_iter()
            .chain(inputs.map(|input| input.len() as u64));
        let asked = self.word(ASKED)?;
        let mut gdb = self.0.gdb()?;
        gdb.write(self.address(OPERATION), &Vec::from_iter(head.flat_map(u64::to_le_bytes)))?;
        gdb.write(self.address(DATA), &inputs.concat())?;
        gdb.write(self.address(REPEATS), &(times - 1).to_le_bytes())?;
        gdb.write(self.address(ASKED), &(asked + 1).to_le_bytes())
    }

    /// Returns whether the last repetition of the request has been answered.
    pub fn is_answered(&self) -> Result<bool> {
        let words = self.0.gdb()?.read(self.address(ASKED), 8 * (ANSWERED - ASKED + 1) as usize)?;
        Ok(words[..8] == words[8..])
    }

    /// Waits for the answer to the last repetition of the request.
    pub fn answer(&self) -> Result<Answer> {
        poll(|| self.is_answered())?;
        let length = DATA_BYTES.min(self.word(LENGTH)? as usize);
        Ok(match Error::from_code(self.word(STATUS)?) {
            Some(error) => Err(error),
            None => Ok(self.0.gdb()?.read(self.address(DATA), length)?),
        })
    }

    /// Returns the device's time from the first repetition of the request to the last answer.
    pub fn elapsed_ns(&self) -> Result<u64> {
        self.word(ELAPSED_NS)
    }

    /// Makes the client flip a bit of its own memory, as an exploit would.
    pub fn flip(&self, address: u64) -> Result<()> {
        self.set_and_wait(FLIP, address)
    }

    /// Makes the client fill its mailbox with junk and notify the vault, `times` times.
    pub fn scribble(&self, times: u64) -> Result<()> {
        self.set_and_wait(SCRIBBLES, times)
    }

    fn set_and_wait(&self, word: u64, value: u64) -> Result<()> {
        self.0.poke(self.address(word), &value.to_le_bytes())?;
        poll(|| Ok(self.word(word)? == 0))
    }

    fn address(&self, word: u64) -> u64 {
        panel(self.1) + 8 * word
    }

    fn word(&self, word: u64) -> Result<u64> {
        self.0.gdb()?.word(self.address(word))
    }
}
