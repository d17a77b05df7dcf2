//! Which services a description asks for, and what it has only for their sake.

use anyhow::{Context, Result, ensure};
use hydra_manifest::Services;
use hydra_protocol::Service;

use super::element::Element;
use super::splice::Splice;
use super::system::System;

/// In `hydra:for`, this stands for every recovery service.
const ANY_SERVICE: &str = "recovery";

/// And this for the vault.
const VAULT: &str = "vault";

/// Whether what is there for the sake of these words is needed, with these services and a vault or none.
pub fn is_needed(words: &str, services: Services, has_vault: bool) -> Result<bool> {
    words.split_whitespace().try_fold(false, |is_needed, word| {
        Ok(is_needed
            | match word {
                VAULT => has_vault,
                ANY_SERVICE => services != Services::default(),
                _ => parse_services(word)?.iter().any(|service| services.has(service)),
            })
    })
}

/// Reads a list of services, parted by blanks or commas. `none` is an empty one.
pub fn parse_services(text: &str) -> Result<Services> {
    let words = text.split([' ', ',']).filter(|word| !word.is_empty() && *word != "none");
    let parse = |word: &str| {
        let known = "reset, heal, erase, update and watchdog";
        Service::from_text(word).with_context(|| format!("{word:?} is none of {known}"))
    };
    words.map(parse).collect()
}

/// Undoes that.
pub fn names_of(services: Services) -> String {
    Vec::from_iter(services.iter().map(Service::text)).join(" ")
}

impl<'a> System<'a> {
    /// Its `<hydra:recovery>`, if it has one.
    pub fn recovery(&self) -> Result<Option<Element<'a>>> {
        self.only("hydra:recovery", "the recovery domain")
    }

    /// Its `<hydra:vault>`, if it has one.
    pub fn vault(&self) -> Result<Option<Element<'a>>> {
        self.only("hydra:vault", "the vault")
    }

    fn only(&self, tag: &str, role: &str) -> Result<Option<Element<'a>>> {
        let mut all = self.root.descendants().filter(|element| element.is(tag));
        match (all.next(), all.next()) {
            (_, Some(second)) => Err(second.error(format!("only one domain can be {role}"))),
            (first, None) => Ok(first),
        }
    }

    /// Every `<hydra:vault_client>`.
    pub fn vault_clients(&self) -> impl Iterator<Item = Element<'a>> + use<'a> {
        self.root.descendants().filter(|element| element.is("hydra:vault_client"))
    }

    /// Whether it has a vault under a profile. With a client, it has one under any.
    pub fn has_vault(&self, profile: &str) -> Result<bool> {
        match (self.vault()?, self.vault_clients().next()) {
            (Some(vault), client) => Ok(applies(vault, profile)? || client.is_some()),
            (None, Some(client)) => Err(client.error("there is no vault; add that of system.xml")),
            (None, None) => Ok(false),
        }
    }

    /// Its text, with a vault under every profile or under none.
    pub fn with_vault(&self, is_wanted: bool) -> Result<String> {
        let mut splice = Splice::new(self.root);
        match self.vault()? {
            Some(vault) if is_wanted => vault
                .node
                .attribute_node("profile")
                .into_iter()
                .for_each(|only| splice.replace(only.range(), String::new())),
            Some(vault) => splice.replace(vault.node.range(), String::new()),
            None => ensure!(!is_wanted, self.root.error("it has no vault; add that of system.xml")),
        }
        Ok(splice.in_place())
    }

    /// Every `<hydra:erasable>`.
    pub fn erasable(&self) -> impl Iterator<Item = Element<'a>> + use<'a> {
        self.root.descendants().filter(|element| element.is("hydra:erasable"))
    }

    /// The services that it offers under a profile. To declare memory erasable is to ask for `erase`.
    pub fn services(&self, profile: &str) -> Result<Services> {
        let erasable = self.erasable().next();
        let Some(element) = self.recovery()? else {
            let problem = "nothing could erase this; add the recovery domain of system.xml";
            return erasable.map_or(Ok(Services::default()), |element| Err(element.error(problem)));
        };
        let offers = element.get("offers").unwrap_or_default();
        let offers = parse_services(offers).map_err(|error| element.error(error))?;
        ensure!(
            erasable.is_some() || !offers.has(Service::Erase),
            element.error("erase is asked for, and nothing is declared with <hydra:erasable>")
        );
        let applies = applies(element, profile)?;
        Ok(offers.iter().filter(|_| applies).chain(erasable.map(|_| Service::Erase)).collect())
    }

    /// Its text, offering these services under every profile.
    pub fn offering(&self, services: Services) -> Result<String> {
        let mut splice = Splice::new(self.root);
        if let Some(element) = self.recovery()? {
            let is_replaced = |name: &str| ["offers", "profile"].contains(&name);
            let kept = element.node.attributes().filter(|attribute| !is_replaced(attribute.name()));
            let kept =
                String::from_iter(kept.flat_map(|kept| [" ", &splice.original[kept.range()]]));
            let new = format!(r#"<hydra:recovery offers="{}"{kept}/>"#, names_of(services));
            splice.replace(element.node.range(), new);
        } else if services != Services::default() {
            return Err(self.root.error("it has no recovery domain; add that of system.xml"));
        }
        Ok(splice.in_place())
    }

    /// Its text, without each element whose `hydra:for` is not needed.
    pub fn only_for(&self, services: Services, has_vault: bool) -> Result<String> {
        let mut splice = Splice::new(self.root);
        let mut dropped_until = 0;
        for element in self.root.descendants() {
            let Some(words) = element.get("hydra:for") else { continue };
            let is_needed =
                is_needed(words, services, has_vault).map_err(|error| element.error(error))?;
            let bytes = element.node.range();
            if bytes.start >= dropped_until && !is_needed {
                dropped_until = bytes.end;
                splice.replace(bytes, String::new());
            }
        }
        Ok(splice.in_place())
    }
}

/// Whether an element holds under a profile: it does unless it names the other.
fn applies(element: Element, profile: &str) -> Result<bool> {
    let only = element.get("profile").unwrap_or(profile);
    ensure!(
        hydra_manifest::Profile::named(only).is_some(),
        element.error("`profile` is research or production")
    );
    Ok(only.trim().eq_ignore_ascii_case(profile.trim()))
}
