//! Writes `system.xml`: the example workload, and HYDRA with every device to itself.

use super::compose::{Composition, Naming};
use super::spec::SPECS;
use crate::description::NAMESPACE;

const HEAD: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<!--
  All authority in the system: who maps what, and who can reach whom.

  This is a Microkit system description plus the hydra: elements and attributes of docs/reference/images.md.
  `make system` writes it from each domain's pds/NAME/domain.toml.

  An element with hydra:for is left out unless the image offers one of those services.

  Every domain above attest that untrusted input can drive has a budget. Together they leave attest
  over a fifth of the core, whatever they do. `hydra-image audit` checks this, and who is trusted.
-->
"#;

/// Returns the text of `system.xml`, generated from the domains' `domain.toml` files.
pub fn demo_system() -> String {
    let devices = SPECS.iter().flat_map(|spec| &spec.devices).map(|device| device.name.as_str());
    let mut domains =
        Composition::new(Naming::Plain, devices.chain(["own-boot-id"]).collect(), |spec| {
            spec.demo.as_ref().map(|demo| (demo.priority, demo.budget))
        });
    domains.recovery = r#"offers="reset heal" profile="research""#.into();
    domains.vault = r#"profile="research""#.into();
    let root = format!("<system xmlns:hydra=\"{NAMESPACE}\">\n");
    let body = [
        domains.regions(),
        domains.open_fault_handler(),
        domains.other_domains(0),
        domains.channels(),
    ];
    [HEAD, &root, &body.concat(), "</system>\n"].concat()
}

#[cfg(test)]
mod tests {
    use hydra_channel::RING_BYTES;

    use super::*;

    #[test]
    fn system_xml_is_what_the_descriptions_give() {
        assert!(include_str!("../../../../../system.xml") == demo_system(), "run `make system`");
    }

    #[test]
    fn every_condition_names_a_fact_and_every_channel_has_a_peer() {
        let ends = || SPECS.iter().flat_map(|spec| &spec.channels);
        let devices = SPECS.iter().flat_map(|spec| &spec.devices).map(|device| &*device.name);
        let facts: Vec<_> = devices
            .chain(SPECS.iter().map(|spec| &*spec.name))
            .chain(["sddf", "sddf-disk", "generic", "seed", "own-boot-id"])
            .collect();
        let maps = SPECS.iter().flat_map(|spec| &spec.maps).map(|map| &map.when);
        let places = SPECS.iter().flat_map(|spec| &spec.integrated).map(|place| &place.when);
        for fact in maps.chain(places).chain(ends().map(|end| &end.when)).flatten() {
            assert!(facts.contains(&&**fact), "{fact} never holds");
        }
        for name in ends().map(|end| &end.name).filter(|name| !name.starts_with("sddf_")) {
            assert!(ends().filter(|end| end.name == *name).count() > 1, "{name} leads nowhere");
        }
    }

    #[test]
    fn attests_rings_have_the_size_that_applications_are_promised() {
        let regions = SPECS.iter().flat_map(|spec| &spec.regions);
        let rings = regions.filter(|region| ["requests", "replies"].contains(&&*region.name));
        assert_eq!(rings.map(|ring| ring.size).collect::<Vec<_>>(), [Some(RING_BYTES as u64); 2]);
    }
}
