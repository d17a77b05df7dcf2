//! Declares what the `[live.DOMAIN]` tables say: rules for data, and domains that are left out.

use anyhow::{Result, ensure};

use super::application::Application;
use super::config::{Integers, Name};
use super::draft::Draft;
use crate::build::LIVE_STATE;
use crate::description::escaped;

impl Application<'_> {
    pub(super) fn declare_live_state(&self, draft: &mut Draft) -> Result<()> {
        for (name, table) in &self.config.live {
            let problem =
                "`live-state = false` turns all checks of live state off; take one of the two out";
            ensure!(self.config.checks_live_state(), self.config.error(name, problem));
            let domain = self.system.element(self.domain(name)?);
            if table.check == Some(false) {
                draft.set(domain, LIVE_STATE, false);
                draft.note(domain, "has its live state left out, and every verdict will say so");
            }
            let mut declare = |field: &Name, kind: &str, values: Option<&[i64]>| {
                let values = values
                    .map(|values| Vec::from_iter(values.iter().map(i64::to_string)).join(" "));
                let values =
                    values.map_or(String::new(), |values| format!(r#" values="{values}""#));
                let xml = format!(
                    r#"<hydra:rule field="{}" kind="{kind}"{values}/>"#,
                    escaped(field.get_ref())
                );
                draft.append(domain, xml, self.config.place(field));
            };
            for (kind, fields) in [
                ("constant", &table.constant),
                ("follow", &table.follow),
                ("ignore", &table.ignore),
            ] {
                fields.iter().for_each(|field| declare(field, kind, None));
            }
            for (kind, rules) in [("range", &table.ranges), ("set", &table.sets)] {
                rules
                    .iter()
                    .for_each(|(field, Integers::List(values))| declare(field, kind, Some(values)));
            }
        }
        Ok(())
    }
}
