//! Handles a domain whose faults come to the fault handler first, although it has another parent.

use crate::syscall::{self, REGISTER_WORDS, word};
use crate::{Thread, arch, child::Trap, label};

/// The capabilities that `hydra-image` gives the fault handler for one such domain.
#[derive(Clone, Copy)]
pub struct Watched {
    pub thread: Thread,
    /// The slot of the fault endpoint that the domain's parent receives on.
    pub parent_endpoint: u64,
    /// The slot of the fault endpoint that the fault handler receives on.
    pub own_endpoint: u64,
    pub cspace: u64,
    pub vspace: u64,
}

impl Watched {
    /// Sends a copy of the fault to Microkit's monitor, which prints it in a debug configuration.
    ///
    /// The message must still be in the IPC buffer, so no other system call may come first.
    pub fn tell_monitor(self, trap: Trap) {
        let mut words: [u64; REGISTER_WORDS] = core::array::from_fn(word);
        // SAFETY: Sending a message changes none of this domain's memory.
        unsafe { arch::exchange(syscall::SYS_NB_SEND, self.parent_endpoint, trap.0.0, &mut words) };
    }

    /// Has the domain repeat its faulting instruction, so that its own parent gets the fault from
    /// the kernel, and can answer it as it would without HYDRA.
    pub fn hand_to_parent(self) {
        self.send_faults_to(self.parent_endpoint);
        self.thread.resume();
    }

    /// Has the domain's next fault come to the fault handler again.
    pub fn take_back(self) {
        self.send_faults_to(self.own_endpoint);
    }

    /// Sets the fault endpoint. seL4 sets it only together with both roots, which stay the same.
    fn send_faults_to(self, endpoint: u64) {
        let capabilities = [endpoint, self.cspace, self.vspace];
        // SAFETY: The thread is another domain's.
        unsafe { syscall::invoke(self.thread.0, label::TCB_SET_SPACE, &capabilities, &[0, 0]) }
    }
}
