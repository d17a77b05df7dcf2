//! Each fault that QEMU cannot have, on a model of a board, fails its own line and no other.

use std::fmt;

use hydra_block::layout::partition_table;
use hydra_block::{DiskError, Sector};
use hydra_self_test::{Board, Part, Settings, run};
use zerocopy::FromZeros;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    FastTimer,
    StaleRam,
    StaleCode,
    UnreadableCard,
    NoCable,
    CannotSend,
    NoReset,
}

struct Model {
    fault: Fault,
    console: String,
    now_ns: u64,
    alarm_ns: u64,
    first_word: Option<u64>,
    first_number: Option<u8>,
    frame: Vec<u8>,
}

impl fmt::Write for Model {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.console.write_str(text)
    }
}

impl Board for Model {
    fn pause(&mut self) -> u64 {
        self.now_ns += 1_000_000;
        self.now_ns
    }

    fn set_alarm(&mut self, ns: u64) {
        self.alarm_ns = self.now_ns + if self.fault == Fault::FastTimer { ns / 3 } else { ns };
    }

    fn has_alarm_rung(&mut self) -> bool {
        self.now_ns >= self.alarm_ns
    }

    fn write_through_cache(&mut self, word: u64) -> u64 {
        if self.fault == Fault::StaleRam { *self.first_word.get_or_insert(word) } else { word }
    }

    fn write_and_run(&mut self, number: u8) -> u8 {
        let is_stale = self.fault == Fault::StaleCode;
        if is_stale { *self.first_number.get_or_insert(number) } else { number }
    }

    fn has_entropy(&mut self) -> bool {
        true
    }

    fn first_sector(&mut self) -> Option<Result<Sector, DiskError>> {
        Some((self.fault != Fault::UnreadableCard).then(partition_table).ok_or(DiskError))
    }

    fn start_network_card(&mut self) -> bool {
        true
    }

    fn is_link_up(&mut self) -> bool {
        self.fault != Fault::NoCable
    }

    /// Receives the frame again, as another client's request or as a server's reply.
    fn send(&mut self, frame: &[u8]) {
        self.frame = frame.into();
        self.frame[42] += u8::from(self.fault != Fault::CannotSend);
    }

    fn receive(&mut self) -> Option<&[u8]> {
        Some(&self.frame)
    }

    fn start_watchdog(&mut self) {}

    fn reset(&mut self) {}

    fn note(&self) -> Option<Part> {
        None
    }

    fn set_note(&mut self, _: Part) {}
}

#[test]
fn each_fault_fails_its_own_line_with_its_own_advice() {
    for (fault, line) in [
        (Fault::FastTimer, "timer: FAILED: the interrupt came at the wrong time"),
        (Fault::StaleRam, "caches: FAILED: a write that was cleaned"),
        (Fault::StaleCode, "caches: FAILED: old code ran"),
        (Fault::UnreadableCard, "card: FAILED: the card answers, but cannot be read"),
        (Fault::NoCable, "link: FAILED: it is down"),
        (Fault::CannotSend, "link: FAILED: frames arrive, but no DHCP server answers"),
        (Fault::NoReset, "reset: FAILED: the board was not reset"),
    ] {
        let mut board = Model {
            fault,
            console: String::new(),
            now_ns: 0,
            alarm_ns: 0,
            first_word: None,
            first_number: None,
            frame: Vec::new(),
        };
        let parts = [1, 1, 1, 1, 1, 1, 0, u8::from(fault == Fault::NoReset)];
        run(&mut board, &Settings { parts, ..Settings::new_zeroed() }).unwrap();
        let failed = Vec::from_iter(board.console.lines().filter(|it| it.contains("FAILED")));
        assert!(failed.len() == 1 && failed[0].starts_with(line), "{}", board.console);
    }
}
