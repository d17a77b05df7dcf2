//! Which recovery services a description asks for, and what it has only for their sake.

use anyhow::{Context, Result, ensure};
use hydra_manifest::Services;
use hydra_protocol::Service;

use super::element::Element;
use super::splice::Splice;
use super::system::System;

/// In `hydra:for`, this stands for every service.
const ANY_SERVICE: &str = "recovery";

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
        let mut all = self.root.descendants().filter(|element| element.is("hydra:recovery"));
        match (all.next(), all.next()) {
            (_, Some(second)) => Err(second.error("only one domain can be the recovery domain")),
            (first, None) => Ok(first),
        }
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
        let only = element.get("profile").unwrap_or(profile);
        ensure!(
            hydra_manifest::Profile::named(only).is_some(),
            element.error("`profile` is research or production")
        );
        let applies = only.trim().eq_ignore_ascii_case(profile.trim());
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

    /// Its text, without each element whose `hydra:for` names none of these services.
    pub fn only_for(&self, services: Services) -> Result<String> {
        let (mut splice, mut dropped_until) = (Splice::new(self.root), 0);
        for element in self.root.descendants() {
            let wanted = match element.get("hydra:for") {
                None => continue,
                Some(ANY_SERVICE) => Service::ALL.iter().copied().collect(),
                Some(list) => parse_services(list).map_err(|error| element.error(error))?,
            };
            let bytes = element.node.range();
            if bytes.start >= dropped_until && !wanted.iter().any(|service| services.has(service)) {
                dropped_until = bytes.end;
                splice.replace(bytes, String::new());
            }
        }
        Ok(splice.in_place())
    }
}
