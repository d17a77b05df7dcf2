//! seL4's system calls with MCS, and Microkit's capability slots.

use crate::arch;

pub const INPUT_SLOT: u64 = 1;
pub const REPLY_SLOT: u64 = 4;
pub const NOTIFICATION_SLOTS: u64 = 10;
pub const ENDPOINT_SLOTS: u64 = 74;
pub const IRQ_SLOTS: u64 = 138;
pub const CHILD_TCB_SLOTS: u64 = 202;

pub const SYS_CALL: i64 = -1;
pub const SYS_SEND: i64 = -5;
pub const SYS_NB_SEND: i64 = -6;
pub const SYS_NB_RECEIVE: i64 = -8;
const SYS_WAIT: i64 = -9;
const SYS_YIELD: i64 = -11;

const ONE_CAPABILITY: u64 = 1 << 7;

/// The words of a message that travel in registers. The rest go in the IPC buffer.
pub const REGISTER_WORDS: usize = 4;

#[repr(C)]
struct IpcBuffer {
    tag: u64,
    words: [u64; 120],
    user_data: u64,
    capabilities: [u64; 3],
}

unsafe extern "C" {
    static __sel4_ipc_buffer: *mut IpcBuffer;
    static microkit_notifications: u64;
}

/// A `seL4_MessageInfo_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Info(pub u64);

impl Info {
    pub const fn new(label: u64, words: usize) -> Self {
        Self(label << 12 | words as u64)
    }

    pub const fn label(self) -> u64 {
        self.0 >> 12
    }

    pub const fn words(self) -> usize {
        self.0 as usize & 0x7f
    }
}

pub fn word(index: usize) -> u64 {
    // SAFETY: libmicrokit points this at the thread's own IPC buffer, and a domain has one thread.
    unsafe { (*__sel4_ipc_buffer).words[index] }
}

pub fn set_word(index: usize, value: u64) {
    // SAFETY: As in `word`.
    unsafe { (*__sel4_ipc_buffer).words[index] = value }
}

pub fn can_notify(channel: u8) -> bool {
    // SAFETY: The Microkit tool sets the variable, and nothing writes it afterwards.
    unsafe { microkit_notifications >> channel & 1 == 1 }
}

/// Gives up what is left of the budget, and so sleeps until the next period.
pub fn sleep_until_next_period() {
    // SAFETY: Yielding changes no memory.
    unsafe { arch::send(SYS_YIELD, 0) }
}

/// Waits for any notification, in a domain that never returns from `init` and takes no calls.
pub fn wait() {
    // SAFETY: A notification changes none of this domain's memory.
    unsafe { arch::exchange(SYS_WAIT, INPUT_SLOT, 0, &mut [0; _]) };
}

pub fn signal(slot: u64) {
    // SAFETY: An empty message changes none of this domain's memory.
    unsafe { arch::send(SYS_SEND, slot) }
}

/// Sends a message and waits for the reply.
///
/// # Safety
/// Invoking `slot` with this message must not change memory or a thread that Rust relies on.
#[inline]
pub unsafe fn call(slot: u64, info: Info, words: &[u64]) -> (Info, [u64; REGISTER_WORDS]) {
    let mut registers = [0; REGISTER_WORDS];
    for (index, value) in words.iter().enumerate() {
        match registers.get_mut(index) {
            Some(register) => *register = *value,
            None => set_word(index, *value),
        }
    }
    // SAFETY: The caller promises that the invocation is harmless.
    let info = unsafe { arch::exchange(SYS_CALL, slot, info.0, &mut registers) };
    (Info(info), registers)
}

/// Invokes a kernel object, and passes it up to three other capabilities.
///
/// # Safety
/// As for [`call`].
///
/// # Panics
/// If the kernel refuses, which means that the image and this domain disagree.
#[inline]
pub unsafe fn invoke(slot: u64, label: u64, capabilities: &[u64], words: &[u64]) {
    let mut info = Info::new(label, words.len());
    for (index, capability) in capabilities.iter().enumerate() {
        // SAFETY: As in `word`.
        unsafe { (*__sel4_ipc_buffer).capabilities[index] = *capability }
        info.0 += ONE_CAPABILITY;
    }
    // SAFETY: The caller promises that the invocation is harmless.
    let (reply, _) = unsafe { call(slot, info, words) };
    assert!(reply.label() == 0);
}

/// Invokes a kernel object like [`invoke`], but saves time by not asking for the kernel's reply.
///
/// # Safety
/// As for [`call`].
#[inline]
pub unsafe fn invoke_unchecked(slot: u64, label: u64, capability: u64, words: [u64; 3]) {
    let info = Info::new(label, words.len()).0 | ONE_CAPABILITY;
    let mut registers = [words[0], words[1], words[2], 0];
    // SAFETY: As in `word`, and the caller promises that the invocation is harmless.
    unsafe {
        (*__sel4_ipc_buffer).capabilities[0] = capability;
        arch::exchange(SYS_SEND, slot, info, &mut registers);
    }
}
