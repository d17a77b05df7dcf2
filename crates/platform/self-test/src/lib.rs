//! Tries each part of a board that HYDRA depends on, and prints one line for each. The self-test
//! domain runs this, alone in its image. `docs/guides/boards.md` is the guide.
//!
//! A part's name is printed before the part is touched, so the last line also explains a hang.
#![no_std]

mod dhcp;

use core::fmt::{self, Write};

use hydra_block::{DiskError, Sector, partitions};
use hydra_manifest::Hardware;
use zerocopy::little_endian::U32;

pub use dhcp::MAC;

const MS: u64 = 1_000_000;

/// The time after which the timer is asked to ring. The Amlogic's timer counts up to 65 ms.
const ALARM_NS: u64 = 60 * MS;

/// How long the link may take to come up, and then a DHCP server to answer.
const LINK_NS: u64 = 10_000 * MS;

/// How long the watchdog may take to reset the board. HYDRA sets it to a minute.
const WATCHDOG_NS: u64 = 90_000 * MS;

const RESET_NS: u64 = 5000 * MS;

/// The parts, in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Console,
    Timer,
    Caches,
    Entropy,
    Card,
    Link,
    Watchdog,
    Reset,
}

impl Part {
    pub const ALL: [(Self, &str); 8] = [
        (Self::Console, "console"),
        (Self::Timer, "timer"),
        (Self::Caches, "caches"),
        (Self::Entropy, "entropy"),
        (Self::Card, "card"),
        (Self::Link, "link"),
        (Self::Watchdog, "watchdog"),
        (Self::Reset, "reset"),
    ];
}

hydra_layout::layouts! {
    /// What `hydra-image` tells the self-test.
    pub struct Settings {
        pub hardware: Hardware,
        /// Whether to try each [`Part`].
        pub parts: [u8; 8],
        /// Where the boot loader's seed lies in the page that the loader has copied.
        pub seed_offset: U32,
    }
}

/// The board under test.
pub trait Board: Write {
    /// Sleeps for about a millisecond, and returns the time in nanoseconds.
    fn pause(&mut self) -> u64;

    fn set_alarm(&mut self, ns: u64);

    fn has_alarm_rung(&mut self) -> bool;

    /// Writes a word through the cache, cleans the cache, and reads the word from RAM.
    fn write_through_cache(&mut self, word: u64) -> u64;

    /// Writes a function that returns `number`, flushes the caches, and calls the function.
    fn write_and_run(&mut self, number: u8) -> u8;

    fn has_entropy(&mut self) -> bool;

    /// Starts the card and reads its first sector. Returns `None` if no card answers.
    fn first_sector(&mut self) -> Option<Result<Sector, DiskError>>;

    /// Starts the network card, and returns whether there is one.
    fn start_network_card(&mut self) -> bool;

    fn is_link_up(&mut self) -> bool;

    fn send(&mut self, frame: &[u8]);

    fn receive(&mut self) -> Option<&[u8]>;

    fn start_watchdog(&mut self);

    fn reset(&mut self);

    /// Returns the part that the last boot has noted, if RAM has kept the note.
    fn note(&self) -> Option<Part>;

    /// Notes in RAM which part is about to restart the board.
    fn set_note(&mut self, part: Part);
}

/// The result of trying a part. A failure says what to check.
type Outcome = Result<(), &'static str>;

/// Tries all parts. The watchdog and the reset each restart the board, so a whole run takes three
/// boots, and each goes on where the last one has left off.
pub fn run(board: &mut impl Board, settings: &Settings) -> fmt::Result {
    let noted = board.note();
    let first = noted.map_or(0, |part| part as usize);
    for (part, name) in &Part::ALL[first..] {
        write!(board, "{name}: ")?;
        if settings.parts[*part as usize] == 0 {
            writeln!(board, "skipped")?;
            continue;
        }
        let outcome = if noted == Some(*part) { Ok(()) } else { try_part(board, *part) };
        match outcome {
            Ok(()) => writeln!(board, "ok"),
            Err(advice) => writeln!(board, "FAILED: {advice}"),
        }?;
    }
    board.set_note(Part::Console);
    writeln!(board, "The self-test has ended.")
}

fn try_part(board: &mut impl Board, part: Part) -> Outcome {
    match part {
        // The line itself is the test.
        Part::Console => Ok(()),
        Part::Timer => timer(board),
        Part::Caches => caches(board),
        Part::Entropy => require(
            board.has_entropy(),
            "no random bytes, or bad ones. Check `rng` in board.toml or, if U-Boot gives a seed, \
             that U-Boot has the settings in u-boot.config",
        ),
        Part::Card => card(board),
        Part::Link => link(board),
        Part::Watchdog => {
            let advice = "the board was not reset. Check the watchdog's registers in board.toml, \
                          and that its output is wired to the board's reset";
            restart(board, part, Board::start_watchdog, WATCHDOG_NS, advice)
        }
        Part::Reset => {
            let advice = "the board was not reset. Check that its firmware has PSCI's \
                          SYSTEM_RESET or, on RISC-V, `reset` in board.toml";
            restart(board, part, Board::reset, RESET_NS, advice)
        }
    }
}

fn require(condition: bool, advice: &'static str) -> Outcome {
    if condition { Ok(()) } else { Err(advice) }
}

/// Waits for a condition, and returns how long that took, unless it takes over `limit_ns`.
fn wait<B: Board>(
    board: &mut B,
    limit_ns: u64,
    mut condition: impl FnMut(&mut B) -> bool,
) -> Option<u64> {
    let start = board.pause();
    let mut waited = 0;
    while !condition(board) {
        waited = Some(board.pause() - start).filter(|waited| *waited <= limit_ns)?;
    }
    Some(waited)
}

fn timer(board: &mut impl Board) -> Outcome {
    board.set_alarm(ALARM_NS);
    let waited = wait(board, 30 * ALARM_NS, Board::has_alarm_rung)
        .ok_or("no interrupt came. Check the timer's `irqs` and `registers` in board.toml")?;
    let advice = "the interrupt came at the wrong time. Check that the boot loader leaves the \
                  timer's clock at its usual rate, and sets the counter's frequency";
    require((ALARM_NS / 2..=2 * ALARM_NS).contains(&waited), advice)
}

fn caches(board: &mut impl Board) -> Outcome {
    // Only a second write to the same place can find the first one stale in a cache.
    require(
        [0x5555, 0xaaaa].into_iter().all(|word| board.write_through_cache(word) == word),
        "a write that was cleaned from the cache is not in RAM, so DMA and `erase` would fail. \
         Check that the firmware leaves any system cache coherent",
    )?;
    require(
        [1, 2].into_iter().all(|number| board.write_and_run(number) == number),
        "old code ran after new code was written, so `heal` would fail. Check that the SDK was \
         built for this board",
    )
}

fn card(board: &mut impl Board) -> Outcome {
    let advice = "no card answers. Check that one is in the slot, and that `disk` in board.toml \
                  is that slot's controller";
    let sector = board.first_sector().ok_or(advice)?;
    let sector = sector.map_err(|_| "the card answers, but cannot be read. Try another card")?;
    let advice = "the card has no partition table. Check that it is the card that U-Boot has used";
    require(partitions(&sector).is_some(), advice)
}

fn link(board: &mut impl Board) -> Outcome {
    require(board.start_network_card(), "no network card was found. Check `nic` in board.toml")?;
    wait(board, LINK_NS, |board| board.is_link_up()).ok_or(
        "it is down. Check the cable, and compare `phy` in board.toml with U-Boot's `mii info`",
    )?;
    let mut has_received = false;
    for _ in 0..LINK_NS / (1000 * MS) {
        board.send(&dhcp::discover());
        let is_answered = wait(board, 1000 * MS, |board| {
            let frame = board.receive();
            has_received |= frame.is_some();
            frame.is_some_and(dhcp::is_answer)
        });
        if is_answered.is_some() {
            return Ok(());
        }
    }
    Err(match has_received {
        true => {
            "frames arrive, but no DHCP server answers. If the network has one, check the \
                 RGMII delay for sending that U-Boot sets"
        }
        false => {
            "it is up, but no frame arrives. If the network has a DHCP server, check that \
                  U-Boot's `dhcp` works on this port, and the RGMII delays that U-Boot sets"
        }
    })
}

/// Tries a part that restarts the board. It returns only if the part has failed.
fn restart<B: Board>(
    board: &mut B,
    part: Part,
    act: fn(&mut B),
    limit_ns: u64,
    advice: &'static str,
) -> Outcome {
    board.set_note(part);
    let _ = writeln!(board, "the board should restart within {} s", limit_ns / (1000 * MS));
    // The UART may still be sending that line.
    wait(board, 100 * MS, |_| false);
    act(board);
    wait(board, limit_ns, |_| false);
    board.set_note(Part::Console);
    let _ = write!(board, "{}: ", Part::ALL[part as usize].1);
    Err(advice)
}
