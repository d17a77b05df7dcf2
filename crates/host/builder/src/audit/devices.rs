//! The rule about registers and DMA.

use super::ReportViolation;
use super::authority::Authority;
use crate::capdl::Kind;
use crate::ranges::overlap;

pub fn check(authority: &Authority, violation: ReportViolation) {
    let claims = authority.claims;
    let is_driven = |device: &str| claims.devices.iter().any(|(_, name)| name == device);
    for thread in &authority.threads {
        for cap in thread.frames().filter(|cap| authority.objects[cap.object].physical.is_some()) {
            let place = authority.place(cap.object).unwrap_or_default();
            let known = authority.board.devices.iter().filter(|(name, device)| {
                device.place().is_some_and(|own| overlap(&own, &place))
                    && (device.registers.is_some() || is_driven(name))
            });
            let known: Vec<_> = known.collect();
            let mut ram = claims.ram.iter().chain(&authority.board.memory.ram);
            if known.is_empty() && ram.any(|ram| ram.contains(&place.start)) {
                continue;
            }
            let declared = |name: &str| claims.devices.contains(&(thread.name.into(), name.into()));
            let what = known.first().map_or(authority.label(cap.object), |(name, _)| name);
            if !claims.drivers.contains(thread.name)
                && !known.iter().any(|(name, _)| declared(name))
            {
                let fix = "declare it a driver, and list it as trusted if the device can do DMA";
                violation(thread.name, format!("holds the device {what}; {fix}"));
            }
            // Whoever can write a descriptor steers the DMA.
            let is_descriptors = known.iter().any(|(_, device)| device.memory.is_some());
            if !thread.trusted && (is_descriptors || authority.board.can_do_dma(&place)) {
                violation(
                    thread.name,
                    format!("can reach all RAM by DMA, through {what}; list it as trusted"),
                );
            }
        }
        // With PSCI it could start a core at any address, outside the kernel's control.
        if !thread.trusted && thread.caps.iter().any(|cap| cap.kind == Kind::Firmware) {
            violation(thread.name, "can call the firmware; list it as trusted".into());
        }
    }
}
