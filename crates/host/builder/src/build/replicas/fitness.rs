//! Refuses to replicate a domain whose description or program shows that its copies could not stay
//! in step.

use anyhow::{Result, ensure};

use crate::description::{Element, System};
use crate::elf::Program;

/// Returns whether a memory region is shared with another domain and is not constant.
pub fn is_shared<'a>(system: &System<'a>, region: &'a str) -> bool {
    system.maps_of(region).count() > 1 && !system.is_constant(region)
}

/// Checks that a domain can be replicated. The error lists every reason why it cannot.
pub fn check<'a>(system: &System<'a>, domain: Element<'a>, program: &Program) -> Result<()> {
    let mut reasons = Vec::new();
    let mut refuse = |at: Element, why: &str| reasons.push(format!("\n  {}", at.error(why)));
    if !domain.parent().is("system") {
        refuse(domain, "it has a parent, and the voter must be that");
    }
    if domain.is_set("smc") {
        refuse(domain, "it calls the firmware");
    }
    for element in domain.descendants().filter(|element| element.parent().node == domain.node) {
        why_unfit(system, element).into_iter().for_each(|why| refuse(element, &why));
    }
    if program.has_writable_code() {
        refuse(domain, "its program can write its own code");
    }
    let mut readers =
        program.functions_with(|instruction| program.architecture.is_unrepeatable(instruction));
    readers.dedup_by_key(|(function, _)| *function);
    for (function, _) in readers {
        let fix = "ask another domain for that, or link with --gc-sections if it is never called";
        let why = "reads a clock or random numbers, which differ from copy to copy";
        refuse(domain, &format!("{function} {why}; {fix}"));
    }
    let problem = "cannot be replicated (see docs/guides/replicas.md)";
    ensure!(reasons.is_empty(), "{} {problem}:{}", domain.name(), reasons.concat());
    Ok(())
}

fn why_unfit<'a>(system: &System<'a>, element: Element<'a>) -> Option<String> {
    let tag = element.node.tag_name().name();
    let region = element.get("mr").unwrap_or_default();
    Some(match (tag, element.get("kind")) {
        ("program_image" | "replicate", _) => return None,
        ("map", _) if system.why_unmeasurable(region).is_some() => {
            format!(
                "{region} is uncached or has a physical address, so it is a device's registers or memory; leave that to a driver"
            )
        }
        ("map", _) if element.parent().maps(region).count() > 1 => {
            format!("it maps {region} twice")
        }
        ("map", _)
            if element.is_executable() && (element.is_writable() || is_shared(system, region)) =>
        {
            format!("it runs {region}, which can be written")
        }
        ("map", _) => return None,
        ("attestable" | "part", Some("per-device" | "self-loaded")) => {
            "it has per-device bytes; have a peer hold them".into()
        }
        ("attestable", kind) if kind != Some("mutable") && is_shared(system, region) => {
            format!("its copies see only stand-ins for {region}; declare that under a peer")
        }
        ("attestable" | "part", _) => return None,
        ("irq", _) => "it takes an interrupt; leave that to a driver".into(),
        ("setvar", _) => {
            "it is told a physical address, so it steers a device; leave that to a driver".into()
        }
        ("protection_domain" | "virtual_machine", _) => {
            format!("it is the parent of {}", element.name())
        }
        ("cspace", _) => "it holds capabilities to other domains".into(),
        ("vault_client", _) => {
            "it is a client of the vault, whose checks would see only one copy".into()
        }
        ("erasable", _) => {
            "its memory is to be erasable, and an erase would reach only one copy".into()
        }
        ("restart", _) => "only its voter can restart it; use on-difference = \"restart\"".into(),
        _ => format!("the voter cannot stand in for its <{tag}>"),
    })
}
