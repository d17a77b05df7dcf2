//! Gives each client of an sDDF network another MAC address on each device. sDDF builds the
//! addresses into the image, so a fleet would otherwise share them.

use anyhow::{Result, ensure};
use hydra_sddf::settings::{Client, Receive, Settings};

use super::Configured;
use crate::description::{Element, escaped};
use crate::integrate::application::Application;
use crate::integrate::config::Name;
use crate::integrate::draft::Draft;

/// The settings of sDDF's virtual switch, which has the address of each client behind it.
const SWITCH_SECTION: &str = ".net_vswitch_config";

impl<'a> Application<'a> {
    /// Has the loader derive each client's address from HYDRA's. A client in `per-device-macs` gets
    /// a per-device part instead, and one in `built-in-macs` stays as it is.
    pub(super) fn declare_macs(
        &self,
        receive: &Configured<'a, Receive>,
        draft: &mut Draft,
    ) -> Result<()> {
        let network = self.config.network.as_ref().map(|table| table.get_ref());
        let per_device = network.map_or(&[][..], |network| &network.per_device_macs);
        let built_in = network.map_or(&[][..], |network| &network.built_in_macs);
        let clients = self.having(Client::SECTION).filter_map(|domain| self.settings(domain).ok());
        let clients = clients.filter_map(|client| self.with_places_of_mac(client, receive));
        let clients = Vec::from_iter(clients);
        for name in per_device.iter().chain(built_in) {
            self.domain(name)?;
            let problem = format!("{name} is no client of {}", receive.element.name());
            let is_client = clients.iter().any(|(client, _)| is_named(*client, name));
            ensure!(is_client, self.config.error(name, problem));
        }

        for (number, (client, places)) in clients.into_iter().enumerate() {
            let [as_part, as_built] = [per_device, built_in]
                .map(|names| names.iter().find(|name| is_named(client, name)));
            let (source, note) = match (as_part, as_built) {
                (Some(_), Some(name)) => {
                    return Err(self.config.error(name, format!("{name} is in both lists")));
                }
                (None, Some(_)) => continue,
                (Some(_), None) => {
                    (format!(r#"of="{}""#, escaped(client.name())), "as a per-device part")
                }
                (None, None) => (format!(r#"client="{number}""#), "derived from HYDRA's"),
            };
            for (element, vaddr) in places {
                let xml = format!(r#"<hydra:mac vaddr="{vaddr:#x}" {source}/>"#);
                draft.append(element, xml, client.place());
            }
            draft.note(client, format!("gets a MAC address of its own on each device, {note}"));
        }
        Ok(())
    }

    /// Returns a client's domain, and each domain that has the client's address, with where it has
    /// it. Returns `None` for a client that `receive` does not serve.
    fn with_places_of_mac(
        &self,
        client: Configured<'a, Client>,
        receive: &Configured<'a, Receive>,
    ) -> Option<(Element<'a>, Vec<(Element<'a>, u64)>)> {
        let mac = &client.settings.mac;
        let Receive { clients, client_count, .. } = &*receive.settings;
        let receivers = clients.iter().take(usize::from(*client_count));
        let mut filters = receivers.flat_map(|it| it.macs.iter().take(it.mac_count.into()));
        let filter = filters.find(|filter| *filter == mac)?;
        let mut places = vec![
            (client.element, self.address_in(&client, mac)),
            (receive.element, self.address_in(receive, filter)),
        ];
        places.extend(self.having(SWITCH_SECTION).filter_map(|switch| {
            let program = &self.programs[switch];
            let (start, in_file) = program.section(SWITCH_SECTION)?;
            let offset = program.file[in_file].windows(mac.len()).position(|bytes| bytes == mac)?;
            Some((self.system.element(switch), start + offset as u64))
        }));
        Some((client.element, places))
    }
}

fn is_named(domain: Element, name: &Name) -> bool {
    domain.name() == name.get_ref()
}
