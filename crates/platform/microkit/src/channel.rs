//! Notifications, interrupts and protected calls.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::label;
use crate::syscall::{self, Info, REGISTER_WORDS};

const HAS_VALUE: u64 = 1;

const WORDS: usize = 6;

pub type Payload = [u8; WORDS * size_of::<u64>()];

const MAX_CHANNELS: u8 = 62;

/// One of this domain's channels or interrupts, by its id in the system description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel(pub(crate) u8);

/// A protected call or its reply.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// Says what the payload means, in at most 52 bits.
    pub label: u64,
    pub payload: Payload,
}

impl Channel {
    pub const fn new(id: u8) -> Self {
        assert!(id < MAX_CHANNELS);
        Self(id)
    }

    /// Wakes the other end, if the system has one, without waiting for it.
    pub fn notify(self) {
        if syscall::can_notify(self.0) {
            syscall::signal(syscall::NOTIFICATION_SLOTS + u64::from(self.0));
        }
    }

    /// Lets the interrupt fire again.
    pub fn ack_irq(self) {
        // SAFETY: The slot holds an interrupt handler or nothing.
        unsafe { syscall::invoke(syscall::IRQ_SLOTS + u64::from(self.0), label::IRQ_ACK, &[], &[]) }
    }

    /// Calls the other end and waits for its reply.
    pub fn call(self, message: Message) -> Message {
        let slot = syscall::ENDPOINT_SLOTS + u64::from(self.0);
        let words: [u64; WORDS] = zerocopy::transmute!(message.payload);
        // SAFETY: The slot holds an endpoint or nothing.
        let (reply, first) =
            unsafe { syscall::call(slot, Info::new(message.label, WORDS), &words) };
        Message::gather(reply, |i| if i < REGISTER_WORDS { first[i] } else { syscall::word(i) })
    }
}

/// Answers a call if one is waiting, so that a long `notified` need not keep its caller waiting.
/// A notification that is waiting is lost.
pub fn serve_waiting_call(serve: impl FnOnce(Message) -> Message) {
    const CALL_BADGE: u64 = 1 << 63;
    let slots = [syscall::INPUT_SLOT, syscall::REPLY_SLOT];
    let mut first = [0; REGISTER_WORDS];
    // SAFETY: The kernel writes only the IPC buffer.
    let (badge, info) =
        unsafe { crate::arch::receive(syscall::SYS_NB_RECEIVE, slots, 0, &mut first) };
    if badge & CALL_BADGE != 0 {
        let word = |i| if i < REGISTER_WORDS { first[i] } else { syscall::word(i) };
        let reply = serve(Message::gather(Info(info), word)).stage();
        let mut first = core::array::from_fn(syscall::word);
        // SAFETY: A reply changes none of this domain's memory.
        unsafe {
            crate::arch::exchange(syscall::SYS_SEND, syscall::REPLY_SLOT, reply.0, &mut first)
        };
    }
}

/// Returns a bit for each channel or interrupt that has notified, without waiting. The domain must
/// take no calls.
pub fn take_notifications() -> u64 {
    let slots = [syscall::INPUT_SLOT, syscall::REPLY_SLOT];
    // SAFETY: The kernel writes only the IPC buffer.
    unsafe { crate::arch::receive(syscall::SYS_NB_RECEIVE, slots, 0, &mut [0; _]) }.0
}

impl Default for Message {
    fn default() -> Self {
        Self { label: 0, payload: [0; _] }
    }
}

impl Message {
    /// Returns a message that carries `value`. The default message carries no value.
    pub fn with_value<T: IntoBytes + Immutable>(value: &T) -> Self {
        const { assert!(size_of::<T>() <= size_of::<Payload>()) };
        let mut message = Self { label: HAS_VALUE, ..Self::default() };
        message.payload[..size_of::<T>()].copy_from_slice(value.as_bytes());
        message
    }

    pub fn with_words<const N: usize>(label: u64, words: [u64; N]) -> Self {
        Self { label, ..Self::with_value(&words) }
    }

    pub fn words<const N: usize>(&self) -> [u64; N] {
        let words: [u64; WORDS] = zerocopy::transmute!(self.payload);
        core::array::from_fn(|index| words[index])
    }

    /// Returns the value that [`Self::with_value`] put in, if the message carries one.
    pub fn value<T: FromBytes>(&self) -> Option<T> {
        let (value, _) = T::read_from_prefix(&self.payload).ok()?;
        (self.label == HAS_VALUE).then_some(value)
    }

    pub(crate) fn received(info: Info) -> Self {
        Self::gather(info, syscall::word)
    }

    /// Leaves the message where libmicrokit will send it from.
    pub(crate) fn stage(self) -> Info {
        let words: [u64; WORDS] = zerocopy::transmute!(self.payload);
        words.into_iter().enumerate().for_each(|(i, word)| syscall::set_word(i, word));
        Info::new(self.label, WORDS)
    }

    /// Collects a received message. Words that were not sent read as zero.
    fn gather(info: Info, word: impl Fn(usize) -> u64) -> Self {
        let words: [u64; WORDS] =
            core::array::from_fn(|i| if i < info.words() { word(i) } else { 0 });
        Self { label: info.label(), payload: zerocopy::transmute!(words) }
    }
}

/// Declares the module `channels`, with a constant for each channel and interrupt in the domain's
/// `domain.toml`. The domain's build script must be `pds/channels.rs`.
#[macro_export]
macro_rules! channels {
    () => {
        #[allow(dead_code, reason = "a domain need not name a channel that only wakes it")]
        mod channels {
            use $crate::Channel;

            include!(concat!(env!("OUT_DIR"), "/channels.rs"));
        }
    };
}
