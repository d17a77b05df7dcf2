//! The one domain of the self-test image. It holds all of the board's devices, and drives them with
//! the same drivers as HYDRA's domains. `hydra-image self-test` describes its system.
#![no_std]
#![no_main]

use core::fmt;
use core::sync::atomic::Ordering::Relaxed;

use hydra_block::{BlockDevice, DiskError, Sector};
use hydra_drivers::Uart;
use hydra_drivers::board::{self, Nic};
use hydra_manifest::Seed;
use hydra_microkit::{
    Channel, Clock, Domain, PAGE, Window, arch, mapping, sleep_until_next_period,
    take_notifications,
};
use hydra_peripherals::entropy;
use hydra_peripherals::timer::Alarm;
use hydra_ring::FRAME_BYTES;
use hydra_self_test::{Board, MAC, Part, Settings};
use zerocopy::FromBytes;

/// A note is this number plus the part's, so that the chance contents of RAM are not taken for one.
const NOTE: u64 = u64::from_le_bytes(*b"\0HYDRANT");

hydra_microkit::domain!(SelfTest);

struct SelfTest {
    settings: &'static Settings,
    uart: Uart,
    /// The identity's page, as it was when the loader started.
    at_boot: &'static [u8; PAGE],
    /// The identity's page itself, without the cache.
    next_boot: Window,
    /// One page in three ways: cached, without the cache, and to run.
    cached: Window,
    uncached: Window,
    code: Window,
    nic: Option<Nic>,
    frame: [u8; FRAME_BYTES],
}

impl Domain for SelfTest {
    fn init() -> Self {
        let settings = mapping!("settings").into_constant();
        let mut test = Self {
            settings,
            uart: Uart::take(),
            at_boot: mapping!("at_boot").into_constant(),
            next_boot: mapping!("next_boot").into_window(),
            cached: mapping!("cached").into_window(),
            uncached: mapping!("uncached").into_window(),
            code: mapping!("code").into_window(),
            nic: None,
            frame: [0; _],
        };
        // Writing to the UART never fails.
        let _ = hydra_self_test::run(&mut test, settings);
        test
    }

    fn notified(&mut self, _: Channel) {}
}

impl fmt::Write for SelfTest {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.uart.write_str(text)
    }
}

impl Board for SelfTest {
    fn pause(&mut self) -> u64 {
        sleep_until_next_period();
        Clock::default().now_ns()
    }

    fn set_alarm(&mut self, ns: u64) {
        let mut alarm = board::alarm();
        take_notifications();
        alarm.ring_in(ns);
    }

    fn has_alarm_rung(&mut self) -> bool {
        take_notifications() != 0
    }

    fn write_through_cache(&mut self, word: u64) -> u64 {
        self.cached.words(0)[0].store(word, Relaxed);
        self.cached.clean_to_ram(0);
        self.uncached.words(0)[0].load(Relaxed)
    }

    #[allow(unsafe_code, reason = "runs code that it has written")]
    fn write_and_run(&mut self, number: u8) -> u8 {
        let [first, second] = arch::function_returning(number).map(u64::from);
        self.cached.words(0)[0].store(first | second << 32, Relaxed);
        self.code.unify_caches(0);
        let start = self.code.words(0).as_ptr();
        // SAFETY: The page is executable, and starts with a whole function of this type.
        let function = unsafe { core::mem::transmute::<*const _, extern "C" fn() -> u8>(start) };
        function()
    }

    fn has_entropy(&mut self) -> bool {
        let seed =
            Seed::read_from_prefix(&self.at_boot[self.settings.seed_offset.get() as usize..]);
        let from_seed = seed.ok().and_then(|(seed, _)| entropy::from_seed(seed.draws()?, b""));
        board::entropy(&self.settings.hardware).map_or(from_seed.is_some(), |[one, two]| one != two)
    }

    fn first_sector(&mut self) -> Option<Result<Sector, DiskError>> {
        Some(board::disk(&self.settings.hardware)?.read(0))
    }

    fn start_network_card(&mut self) -> bool {
        self.nic = board::nic(&self.settings.hardware, MAC);
        self.nic.is_some()
    }

    fn is_link_up(&mut self) -> bool {
        self.nic.as_mut().and_then(|nic| nic.follow_link()).is_some()
    }

    fn send(&mut self, frame: &[u8]) {
        self.nic.as_mut().and_then(|nic| nic.send(frame));
    }

    fn receive(&mut self) -> Option<&[u8]> {
        self.nic.as_mut()?.receive(&mut self.frame)
    }

    fn start_watchdog(&mut self) {
        let watchdog = board::Watchdog::take();
        watchdog.start();
        watchdog.feed();
    }

    fn reset(&mut self) {
        board::reset();
    }

    fn note(&self) -> Option<Part> {
        let word = u64::from_ne_bytes(*self.at_boot.first_chunk()?);
        [Part::Watchdog, Part::Reset].into_iter().find(|part| word == NOTE + *part as u64)
    }

    fn set_note(&mut self, part: Part) {
        self.next_boot.words(0)[0].store(NOTE + part as u64, Relaxed);
    }
}
