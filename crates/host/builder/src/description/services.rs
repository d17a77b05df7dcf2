//! Reads which optional services a description asks for, and removes the elements of the others.

use anyhow::{Context, Result, ensure};
use hydra_manifest::Services;
use hydra_protocol::Service;

use super::element::Element;
use super::splice::Splice;
use super::system::System;

/// Returns whether an image needs an element whose `hydra:for` has these words. A word is `vault`,
/// the name of one recovery service, or `recovery` for any of them.
pub fn is_needed(words: &str, services: Services, has_vault: bool) -> Result<bool> {
    let mut is_needed = false;
    for word in words.split_whitespace() {
        is_needed |= match word {
            "vault" => has_vault,
            "recovery" => services != Services::default(),
            _ => parse_services(word)?.iter().any(|service| services.has(service)),
        };
    }
    Ok(is_needed)
}

/// Parses a list of services, separated by blanks or commas. `none` is the empty list.
pub fn parse_services(text: &str) -> Result<Services> {
    let words = text.split([' ', ',']).filter(|word| !word.is_empty() && *word != "none");
    let parse = |word: &str| {
        let known = "reset, heal, erase, update and watchdog";
        Service::from_text(word).with_context(|| format!("{word:?} is none of {known}"))
    };
    words.map(parse).collect()
}

/// Formats a list of services for [`parse_services`].
pub fn names_of(services: Services) -> String {
    Vec::from_iter(services.iter().map(Service::text)).join(" ")
}

impl<'a> System<'a> {
    pub fn recovery(&self) -> Result<Option<Element<'a>>> {
        self.only("hydra:recovery", "the recovery domain")
    }

    pub fn vault(&self) -> Result<Option<Element<'a>>> {
        self.only("hydra:vault", "the vault")
    }

    pub fn inspector(&self) -> Result<Option<Element<'a>>> {
        self.only("hydra:inspector", "the inspector")
    }

    /// Returns the element with this tag, of which a system has one at most.
    fn only(&self, tag: &'static str, role: &str) -> Result<Option<Element<'a>>> {
        let mut all = self.all(tag);
        match (all.next(), all.next()) {
            (_, Some(second)) => Err(second.error(format!("only one domain can be {role}"))),
            (first, None) => Ok(first),
        }
    }

    /// Returns whether the image has a vault under a profile. With a client, it always has one.
    pub fn has_vault(&self, profile: &str) -> Result<bool> {
        match (self.vault()?, self.all("hydra:vault_client").next()) {
            (Some(vault), client) => Ok(applies(vault, profile)? || client.is_some()),
            (None, Some(client)) => Err(client.error("there is no vault; add that of system.xml")),
            (None, None) => Ok(false),
        }
    }

    /// Returns the description's text, with a vault under every profile or under none.
    pub fn with_vault(&self, is_wanted: bool) -> Result<String> {
        let mut splice = Splice::new(self.root);
        match self.vault()? {
            Some(vault) if is_wanted => {
                if let Some(profile) = vault.node.attribute_node("profile") {
                    splice.replace(profile.range(), String::new());
                }
            }
            Some(vault) => splice.replace(vault.node.range(), String::new()),
            None => ensure!(!is_wanted, self.root.error("it has no vault; add that of system.xml")),
        }
        Ok(splice.in_place())
    }

    /// Returns the recovery services under a profile. Declaring memory erasable adds `erase`.
    pub fn services(&self, profile: &str) -> Result<Services> {
        let erasable = self.all("hydra:erasable").next();
        let Some(element) = self.recovery()? else {
            let problem = "nothing could erase this; add the recovery domain of system.xml";
            return erasable.map_or(Ok(Services::default()), |element| Err(element.error(problem)));
        };
        let offers = element.get("offers").unwrap_or_default();
        let offers = parse_services(offers).map_err(|error| element.error(error))?;
        let problem = "erase is asked for, and nothing is declared with <hydra:erasable>";
        ensure!(erasable.is_some() || !offers.has(Service::Erase), element.error(problem));
        let applies = applies(element, profile)?;
        Ok(offers.iter().filter(|_| applies).chain(erasable.map(|_| Service::Erase)).collect())
    }

    /// Returns the description's text, with these recovery services under every profile.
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

    /// Returns the description's text, without each element whose `hydra:for` is not needed.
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

/// Returns whether an element applies under a profile, which it does unless it names the other.
fn applies(element: Element, profile: &str) -> Result<bool> {
    let only = element.get("profile").unwrap_or(profile);
    let is_known = hydra_manifest::Profile::named(only).is_some();
    ensure!(is_known, element.error("`profile` is research or production"));
    Ok(only.trim().eq_ignore_ascii_case(profile.trim()))
}
