//! `relay.c` in Rust, with the kit's crate. It is linked with libmicrokit, as a C domain is.
#![no_std]

use hydra_channel::{BOOT_ID_LABEL, Channel, DATAGRAM_BYTES, attach, boot_id_words};

unsafe extern "C" {
    safe fn notify(channel: u32);
}

#[unsafe(no_mangle)]
extern "C" fn notified(_channel: u32) {
    let attest = attach!().unwrap();
    // Seen from this side, the stack takes replies and gives requests.
    let stack = Channel::new(attach!(to_stack).unwrap(), attach!(from_stack).unwrap());
    let mut buffer = [0; DATAGRAM_BYTES];
    for (from, to, channel) in [(stack, attest, 5), (attest, stack, 1)] {
        while let Some((peer, datagram)) = from.take_reply(&mut buffer) {
            if to.deliver(peer, datagram) {
                notify(channel);
            }
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn boot_id(words: &mut [u64; 3]) -> u64 {
    *words = boot_id_words(42, [1, 2]);
    BOOT_ID_LABEL
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}
