//! Checks the `Devices` rule: who may hold registers, do DMA and call the firmware.

use super::ReportViolation;
use super::authority::Authority;
use crate::capdl::Kind;

pub fn check(authority: &Authority, violation: ReportViolation) {
    let claims = authority.claims;
    let is_driven = |device: &str| claims.devices.iter().any(|(_, name)| name == device);
    for thread in &authority.threads {
        for cap in thread.frames().filter(|cap| authority.objects[cap.object].physical.is_some()) {
            let place = authority.image.place(cap.object).unwrap_or_default();
            let known = authority.board.devices.iter().filter(|(name, device)| {
                device.is_at(&place) && (device.registers.is_some() || is_driven(name))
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
                let right = format!("can reach all RAM by DMA, through {what}; list it as trusted");
                violation(thread.name, right);
            }
        }
        // With PSCI, a domain could start a core at any address, outside the kernel's control.
        if !thread.trusted && thread.caps.iter().any(|cap| cap.kind == Kind::Firmware) {
            violation(thread.name, "can call the firmware; list it as trusted".into());
        }
    }
}
