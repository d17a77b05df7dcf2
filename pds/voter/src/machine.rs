//! Makes the system calls and the copies that the voter decides on.
#![allow(unsafe_code, reason = "maps regions")]

use core::sync::atomic::AtomicU64;

use hydra_manifest::replicas::{FIRST_FRAME_SLOT, FIRST_REPLY_SLOT, Replicas, SharedFaults};
use hydra_manifest::{FIRST_VSPACE_SLOT, FRAME_TABLE_SLOT};
use hydra_microkit::proxy::{self, Capability, Ipc, Trapped};
use hydra_microkit::{
    Access, Child, Clock, Fault, MappedFrame, PAGE, Window, sleep_until_next_period,
};
use hydra_protocol::{Faults, MAX_COPIES};
use hydra_voter::{
    Arrival, Exit, Lines, Machine, Message, Page, Place, Registers, Resume, Rights, Syscall,
};

/// The replicated domain's own endpoint and reply object, which the voter has taken over.
const DOMAIN_ENDPOINT: Capability = in_table(1);
const DOMAIN_REPLY: Capability = in_table(4);

const fn in_table(index: u64) -> Capability {
    Capability::in_table(FRAME_TABLE_SLOT, index)
}

pub struct Sel4 {
    settings: &'static Replicas,
    shared_faults: SharedFaults<'static>,
    /// The table index of each copy's reply object. A stopped copy waits on its own object.
    replies: [u64; MAX_COPIES],
    running: u8,
    windows: [u64; MAX_COPIES],
    seen: u64,
}

impl Sel4 {
    pub fn new(settings: &'static Replicas, faults: &'static [AtomicU64]) -> Self {
        Self {
            settings,
            shared_faults: SharedFaults::of(settings.number, faults).expect("the region has room"),
            replies: core::array::from_fn(|copy| FIRST_REPLY_SLOT + copy as u64),
            running: (1 << settings.copies) - 1,
            windows: settings.windows.map(Into::into),
            seen: settings.seen.get(),
        }
    }

    /// Starts a copy, or returns the reply that the caller must send to start it.
    #[inline(always)]
    fn prepare(&mut self, copy: usize, how: &Resume) -> Option<Ipc> {
        self.running |= 1 << copy;
        match *how {
            Resume::Running => {}
            Resume::Returning(&Syscall { number, slot, info, words, pc, kept, .. }) => {
                let arguments = [slot, info, words[0], words[1], words[2], words[3]];
                return Some(Ipc::returning(&Trapped { number, arguments, pc, kept }));
            }
            Resume::Retrying => return Some(Ipc::default()),
            Resume::At { pc, sp } => child(copy).start_at(pc, sp),
            Resume::From(registers) => child(copy).start_with(registers),
        }
        None
    }

    #[inline(always)]
    fn window(&self, place: Place) -> Window {
        let (start, page) = match place {
            Place::Copy(copy, page) => (self.windows[copy], page),
            Place::Release(page) => (self.settings.release.get(), page),
            Place::Seen(page) => (self.seen, page),
            Place::Shared(page) => {
                let area = self.settings.area(page).expect("the page exists");
                (area.shared.get(), page - area.numbers().start)
            }
        };
        // SAFETY: `hydra-image` maps each window that it lists.
        unsafe { Window::new(start + (page * PAGE) as u64, 1) }
    }
}

impl Machine for Sel4 {
    #[inline(never)]
    fn resume(&mut self, copy: usize, how: &Resume) {
        if let Some(reply) = self.prepare(copy, how) {
            in_table(self.replies[copy]).send(reply);
        }
    }

    #[inline(always)]
    fn wait(&mut self, first: Option<(usize, &Resume)>, exits: &mut [Exit]) -> Arrival {
        // Which copy will stop first is not known. Receive with the reply object of any running
        // copy, and swap the two copies' objects afterwards.
        let (lender, answer) = match first {
            Some((copy, how)) => (copy, self.prepare(copy, how)),
            None => (self.running.trailing_zeros() as usize, None),
        };
        let (badge, message) = Capability::INPUT.receive(in_table(self.replies[lender]), answer);
        let Some(copy) = proxy::faulted_child(badge).map(usize::from) else {
            return Arrival::Notified(badge);
        };
        self.replies.swap(copy, lender);
        self.running &= !(1 << copy);
        exits[copy] = match message.as_fault() {
            Ok(call @ Trapped { number, arguments: [slot, info, words @ ..], pc, kept }) => {
                let destination = call.destination(child(copy));
                Exit::Syscall(Syscall { number, slot, info, words, destination, pc, kept })
            }
            Err(Fault::Memory { pc, address, access, .. }) if access != Access::Execute => {
                Exit::Touch { pc, address, is_write: access == Access::Write }
            }
            // Not every fault names its instruction.
            Err(_) => Exit::Crash { pc: self.registers(copy)[0] },
        };
        Arrival::Stopped(copy)
    }

    fn suspend(&mut self, copy: usize) {
        child(copy).suspend();
        self.running &= !(1 << copy);
    }

    #[inline(never)]
    fn registers(&mut self, copy: usize) -> Registers {
        child(copy).registers()
    }

    #[inline]
    fn receive(&mut self, reply: Option<&Message>, message: &mut Message) -> u64 {
        let endpoint =
            if self.settings.takes_calls != 0 { DOMAIN_ENDPOINT } else { Capability::INPUT };
        let (badge, received) = endpoint.receive(DOMAIN_REPLY, reply.map(staged));
        unpack(&received, message);
        badge
    }

    fn reply(&mut self, reply: &Message) {
        DOMAIN_REPLY.send(staged(reply));
    }

    fn notify(&mut self, slot: u64) {
        in_table(slot).send(Ipc::default());
    }

    fn call(&mut self, slot: u64, message: &mut Message) {
        unpack(&in_table(slot).call(staged(message)), message);
    }

    fn sleep(&mut self) {
        sleep_until_next_period();
    }

    fn print(&mut self, byte: u8) {
        proxy::put_character(byte);
    }

    fn set_rights(&mut self, copy: usize, page: usize, rights: Rights) {
        let frame = MappedFrame {
            table_slot: FRAME_TABLE_SLOT,
            index: FIRST_FRAME_SLOT + (copy * self.settings.pages.get() as usize + page) as u64,
            vspace_slot: FIRST_VSPACE_SLOT + copy as u8,
            address: self.settings.address_of(page),
            executable: false,
        };
        match rights {
            Rights::None => frame.close(),
            Rights::Read => frame.map(),
            Rights::Write => frame.set_writable(true),
        }
    }

    #[inline(always)]
    fn words(&self, place: Place) -> &[AtomicU64; PAGE / 8] {
        self.window(place).words(0)
    }

    #[inline(always)]
    fn compare(&self, one: Place, other: Place) -> Lines {
        Lines(compare(self.window(one), self.window(other)))
    }

    #[inline(never)]
    fn read(&self, place: Place, to: &mut Page) {
        self.window(place).read(0, core::slice::from_mut(zerocopy::transmute_mut!(to)));
    }

    #[inline(never)]
    fn write(&self, place: Place, from: &Page) {
        let window = self.window(place);
        window.write(0, zerocopy::transmute_ref!(from));
        if matches!(place, Place::Copy(_, page) if page < self.settings.first_data.get() as usize) {
            window.unify_caches(0);
        }
    }

    fn now_ns(&self) -> u64 {
        Clock::default().now_ns()
    }

    fn post(&mut self, faults: &Faults) {
        self.shared_faults.post(faults);
    }
}

#[inline(never)]
fn compare(one: Window, other: Window) -> u16 {
    one.compare(other, 0)
}

fn child(copy: usize) -> Child {
    Child::new(copy as u8)
}

#[inline]
fn staged(message: &Message) -> Ipc {
    Ipc::new(message.info, &message.words[..Message::length(message.info)])
}

#[inline]
fn unpack(received: &Ipc, message: &mut Message) {
    message.info = received.info();
    let words = &mut message.words[..Message::length(message.info)];
    words.iter_mut().enumerate().for_each(|(index, word)| *word = received.word(index));
}
