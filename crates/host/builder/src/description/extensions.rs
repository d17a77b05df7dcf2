//! Checks the `hydra:` elements and attributes. `docs/reference/images.md` says what each means.

use anyhow::{Result, ensure};
use hydra_identity::Record;
use hydra_manifest::vault::{ExcludedBytes, Vault};
use hydra_manifest::{
    DeviceWrites, Hardware, Labels, PolledUart, Recovery, Seed, Supervision, Targets,
};

use super::element::{Element, NAMESPACE};

/// What a `hydra:fill` region holds.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Fill {
    Secret,
    Targets,
    Supervision,
    Network,
    Labels,
    Hardware,
    Recovery,
    Vault,
    PerDeviceBytes,
    Seed,
    BoardUart,
    BoardWatchdog,
    BoardReset,
}

impl Fill {
    /// Each fill with its name in a description and its size, in the order of the variants.
    pub const ALL: [(Self, &str, usize); 13] = [
        (Self::Secret, "secret", size_of::<Record>()),
        (Self::Targets, "targets", size_of::<Targets>()),
        (Self::Supervision, "supervision", size_of::<Supervision>()),
        (Self::Network, "network", size_of::<Record>()),
        (Self::Labels, "labels", size_of::<Labels>()),
        (Self::Hardware, "hardware", size_of::<Hardware>()),
        (Self::Recovery, "recovery", size_of::<Recovery>()),
        (Self::Vault, "vault", size_of::<Vault>()),
        (Self::PerDeviceBytes, "own_bytes", size_of::<ExcludedBytes>()),
        (Self::Seed, "seed", size_of::<Seed>()),
        (Self::BoardUart, "board_uart", size_of::<PolledUart>()),
        (Self::BoardWatchdog, "board_watchdog", size_of::<DeviceWrites>()),
        (Self::BoardReset, "board_reset", size_of::<DeviceWrites>()),
    ];
}

/// Refuses a misspelt or misplaced extension, which would otherwise be dropped silently.
pub fn check_extensions(element: Element) -> Result<()> {
    let tag = element.node.tag_name();
    let allowed: &[&str] = match (tag.namespace(), tag.name()) {
        (None, "map") => &["as", "writable_code", "unmeasured_code"],
        (None, "program_image") => &["writable_code"],
        (None, "virtual_machine") => &["trusted", "driver", "own_timing"],
        (None, "memory_region") => &["fill"],
        (None, "protection_domain") => &[
            "on_locked_write",
            "trusted",
            "driver",
            "steers_dma",
            "own_timing",
            "expected_faults",
            "live_state",
        ],
        (None, _) => &[],
        (Some(NAMESPACE), "attestable") => &["name", "mr", "elf", "writes", "kind", "locks"],
        (Some(NAMESPACE), "part") => &["symbol", "section", "kind", "locks", "writes"],
        (Some(NAMESPACE), "mac") => &["vaddr", "of", "client"],
        (Some(NAMESPACE), "device") => &["name", "vaddr", "irq_id", "optional"],
        (Some(NAMESPACE), "restart" | "reports_health" | "inspector") => &[],
        (Some(NAMESPACE), "rule") => &["field", "kind", "values"],
        (Some(NAMESPACE), "recovery") => {
            &["offers", "profile", "trial_seconds", "watchdog_seconds"]
        }
        (Some(NAMESPACE), "vault") => &["profile", "rehash_seconds"],
        (Some(NAMESPACE), "vault_client") => &["items", "bytes", "clean"],
        (Some(NAMESPACE), "replicate") => {
            &["copies", "cores", "on_difference", "timeout_ms", "check_ms", "ticker", "tick"]
        }
        (Some(NAMESPACE), "erasable") => &["mr", "symbol", "section"],
        (Some(namespace), name) => {
            return Err(element.error(format!("<{name}> of {namespace} is unknown")));
        }
    };
    let ours = tag.namespace().is_some();
    if ours && !element.node.parent().is_some_and(|p| p.has_tag_name("protection_domain")) {
        return Err(element.error(format!("<hydra:{}> belongs in a domain", tag.name())));
    }
    for attribute in element.node.attributes().filter(|a| ours || a.namespace().is_some()) {
        if (attribute.namespace(), attribute.name()) == (Some(NAMESPACE), "for") {
            continue;
        }
        let namespace = if ours { None } else { Some(NAMESPACE) };
        if attribute.namespace() != namespace || !allowed.contains(&attribute.name()) {
            return Err(element.error(format!("<{}> has no `{}`", tag.name(), attribute.name())));
        }
        let [one, other] = match attribute.name() {
            "trusted" | "driver" | "steers_dma" | "own_timing" | "writable_code"
            | "unmeasured_code" | "optional" | "clean" | "expected_faults" | "live_state" => {
                ["true", "false"]
            }
            "locks" => ["required", "optional"],
            "writes" => ["never", "expected"],
            _ => continue,
        };
        let problem = format!("`{}` is either {one} or {other}", attribute.name());
        ensure!([one, other].contains(&attribute.value()), element.error(problem));
    }
    Ok(())
}
