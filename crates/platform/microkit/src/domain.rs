//! Connects libmicrokit's four entry points to a struct.

use core::cell::RefCell;

use crate::syscall::Info;
use crate::{Channel, Child, Message, Trap};

pub trait Domain: Sized {
    /// Starts the domain, at boot and after each restart.
    fn init() -> Self;

    /// Handles a notification or an interrupt.
    fn notified(&mut self, channel: Channel);

    fn called(&mut self, _channel: Channel, _message: Message) -> Message {
        Message::default()
    }

    /// Handles a child's fault. The child stays stopped until it is resumed.
    fn faulted(&mut self, _child: Child, _trap: Trap) {}
}

/// Holds the domain between events.
#[doc(hidden)]
pub struct Instance<D>(RefCell<Option<D>>);

// SAFETY: A domain has one thread.
unsafe impl<D> Sync for Instance<D> {}

#[doc(hidden)]
impl<D: Domain> Instance<D> {
    pub const fn empty() -> Self {
        Self(RefCell::new(None))
    }

    pub fn init(&self) {
        *self.0.borrow_mut() = Some(D::init());
    }

    pub fn notified(&self, channel: u32) {
        self.with(|domain| domain.notified(Channel(channel as u8)));
    }

    pub fn called(&self, channel: u32, info: u64) -> u64 {
        let message = Message::received(Info(info));
        self.with(|domain| domain.called(Channel(channel as u8), message)).stage().0
    }

    pub fn faulted(&self, child: u32, info: u64) -> bool {
        self.with(|domain| domain.faulted(Child::new(child as u8), Trap(Info(info))));
        false
    }

    fn with<R>(&self, f: impl FnOnce(&mut D) -> R) -> R {
        f(self.0.borrow_mut().as_mut().expect("libmicrokit calls init first"))
    }
}

/// Makes a type that implements [`Domain`] the program.
#[macro_export]
macro_rules! domain {
    ($domain:ty) => {
        const _: () = {
            static INSTANCE: $crate::Instance<$domain> = $crate::Instance::empty();

            #[unsafe(no_mangle)]
            extern "C" fn init() {
                INSTANCE.init();
            }

            #[unsafe(no_mangle)]
            extern "C" fn notified(channel: u32) {
                INSTANCE.notified(channel);
            }

            #[unsafe(no_mangle)]
            extern "C" fn protected(channel: u32, info: u64) -> u64 {
                INSTANCE.called(channel, info)
            }

            #[unsafe(no_mangle)]
            extern "C" fn fault(child: u32, info: u64, _reply: *mut u64) -> bool {
                INSTANCE.faulted(child, info)
            }
        };
    };
}
