//! Writes a chosen set of HYDRA's domains as elements of a system description, with their memory
//! regions and channels.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use tabwriter::TabWriter;

use super::spec::{
    Budget, DomainSpec, FAULT_HANDLER, INSPECTOR, MapSpec, Purpose, RECOVERY, SPECS, TOKEN, Trust,
    VAULT, holds,
};
use crate::description::{Fill, escaped};

/// HYDRA's domains in one system.
#[derive(Default)]
pub struct Composition<'a> {
    naming: Naming,
    facts: BTreeSet<&'a str>,
    /// Each domain with its priority and its budget, the highest priority first.
    members: Vec<Member>,
    /// Memory regions of the application's that the domains map in place of their own.
    pub borrowed_regions: BTreeMap<&'a str, &'a str>,
    /// The sizes of memory regions that differ from what `domain.toml` says.
    pub sizes: BTreeMap<&'a str, u64>,
    /// The application's ends of channels.
    pub other_ends: Vec<End<'a>>,
    /// The domains' part of a domain schedule.
    pub partition: Option<&'a str>,
    /// The fault handler's policy for a write to a locked page.
    pub on_locked_write: &'a str,
    /// The attributes of the recovery domain's `<hydra:recovery>`.
    pub recovery: String,
    /// The attributes of the vault's `<hydra:vault>`.
    pub vault: String,
    /// The attributes of the PKCS #11 token's `<hydra:vault_client>`.
    pub token: String,
}

type Member = (&'static DomainSpec, u64, Option<Budget>);

/// Whether HYDRA's names get a prefix, to keep them clear of an application's.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Naming {
    #[default]
    Plain,
    Prefixed,
}

impl Naming {
    pub fn domain(self, name: &str) -> String {
        if self == Self::Prefixed { format!("hydra-{name}") } else { name.into() }
    }

    pub fn region(self, name: &str) -> String {
        if self == Self::Prefixed { format!("hydra_{name}") } else { name.into() }
    }
}

/// One end of a channel.
#[derive(Clone)]
pub struct End<'a> {
    pub channel: &'a str,
    pub domain: String,
    pub id: u8,
    pub pp: bool,
    pub notify: bool,
    pub listens: bool,
    pub purpose: Option<&'a String>,
}

impl<'a> Composition<'a> {
    /// Composes the domains to which `place` gives a priority and a budget.
    pub fn new(
        naming: Naming,
        mut facts: BTreeSet<&'a str>,
        place: impl Fn(&DomainSpec) -> Option<(u64, Option<Budget>)>,
    ) -> Self {
        let placed =
            SPECS.iter().filter_map(|spec| place(spec).map(|(p, budget)| (spec, p, budget)));
        let mut members: Vec<Member> = placed.collect();
        members.sort_by_key(|(_, priority, _)| std::cmp::Reverse(*priority));
        facts.extend(members.iter().map(|(spec, ..)| spec.name.as_str()));
        Self { naming, facts, members, on_locked_write: "stall", ..Self::default() }
    }

    pub fn names(&self) -> Vec<String> {
        self.members.iter().map(|(spec, ..)| self.naming.domain(&spec.name)).collect()
    }

    /// Returns the fault handler's element, left open for children of the application's.
    pub fn open_fault_handler(&self) -> String {
        let policy = format!(r#" hydra:on_locked_write="{}""#, escaped(self.on_locked_write));
        let handler = self.members.iter().filter(|(spec, ..)| spec.name == FAULT_HANDLER);
        handler.map(|member| self.open(member, "  ", "", &policy)).collect()
    }

    /// Returns what follows [`Self::open_fault_handler`]: the supervised domains, numbered from
    /// `first_id`, and then all the others.
    pub fn other_domains(&self, first_id: usize) -> String {
        const CLOSE: &str = "  </protection_domain>\n";
        let others = self.members.iter().filter(|(spec, ..)| spec.name != FAULT_HANDLER);
        let (children, top_level): (Vec<_>, Vec<_>) =
            others.partition(|(spec, ..)| spec.supervised);
        let mut xml = String::new();
        for (id, child) in (first_id..).zip(children) {
            let open = self.open(child, "    ", &format!(r#" id="{id}""#), "");
            xml += &format!("{open}      <hydra:restart/>\n  {CLOSE}");
        }
        xml += CLOSE;
        xml.extend(top_level.into_iter().map(|member| self.open(member, "  ", "", "") + CLOSE));
        xml
    }

    /// Returns the memory regions that the domains map, except those that `integrate` sizes itself.
    pub fn regions(&self) -> String {
        // A memory region gets the same `hydra:for` as its first mapping.
        let purpose = |name: &str| {
            self.members.iter().find_map(|(spec, ..)| {
                let map = self.maps(spec).find(|map| map.region == name)?;
                Some(for_attribute(map.purpose.as_ref().or(spec.purpose.as_ref())))
            })
        };
        let mut from_files = Vec::new();
        let mut blank = Vec::new();
        for region in SPECS.iter().flat_map(|spec| &spec.regions) {
            let name = region.name.as_str();
            if let Some(file) = &region.prefill {
                from_files.push((name, format!(r#"page_size="0x1000" prefill_path="{file}""#)));
            }
            let size = self.sizes.get(name).copied().or(region.size);
            blank.extend(size.map(|size| (name, format!(r#"size="{}""#, hex(size)))));
        }
        let filled = Fill::ALL.map(|(_, name, _)| (name, format!(r#"hydra:fill="{name}""#)));
        let element = |(name, attributes): &(&str, String)| {
            let purpose = purpose(name)?;
            let name = self.naming.region(name);
            Some(format!("  <memory_region name=\"{name}\"\t{attributes}{purpose}/>"))
        };
        let groups = [&from_files[..], &filled, &blank]
            .map(|group| aligned(group.iter().filter_map(element)));
        groups.iter().filter(|group| !group.is_empty()).map(|group| format!("\n{group}")).collect()
    }

    /// Returns each channel that has both of its ends, in order of name.
    pub fn channels(&self) -> String {
        let own = self.members.iter().flat_map(|(spec, ..)| {
            spec.channels.iter().filter(|end| holds(&end.when, &self.facts)).map(|end| End {
                channel: &end.name,
                domain: self.naming.domain(&spec.name),
                id: end.id,
                pp: end.pp,
                notify: end.notify,
                listens: end.listens,
                purpose: end.purpose.as_ref().or(spec.purpose.as_ref()),
            })
        });
        let mut channels = BTreeMap::<_, Vec<_>>::new();
        for end in own.chain(self.other_ends.iter().cloned()) {
            channels.entry(end.channel).or_default().push(end);
        }
        let element = |end: &End, peer: &End| {
            let pp = if end.pp { r#" pp="true""# } else { "" };
            let notify = if end.notify && peer.listens { "" } else { r#" notify="false""# };
            format!(r#"<end pd="{}" id="{}"{pp}{notify}/>"#, escaped(&end.domain), end.id)
        };
        let lines = channels.iter().filter_map(|(name, ends)| match &ends[..] {
            [_] => None,
            [one, other] => Some(format!(
                "  <!-- {name} -->\t<channel{}>{}{}</channel>",
                for_attribute(one.purpose.or(other.purpose)),
                element(one, other),
                element(other, one)
            )),
            _ => panic!("the descriptions give the channel {name} more than two ends"),
        });
        format!("\n{}", aligned(lines))
    }

    fn maps(&self, spec: &'static DomainSpec) -> impl Iterator<Item = &'static MapSpec> {
        spec.maps.iter().filter(|map| holds(&map.when, &self.facts) && self.may_need(&map.purpose))
    }

    fn may_need(&self, purpose: &Purpose) -> bool {
        let domain = |word: &str| if word == VAULT { VAULT } else { RECOVERY };
        purpose
            .as_ref()
            .is_none_or(|words| words.split(' ').any(|word| self.facts.contains(domain(word))))
    }

    /// Returns a domain's element without its end tag. `id` and `last` are further attributes.
    fn open(&self, member: &Member, indent: &str, id: &str, last: &str) -> String {
        let (spec, priority, budget) = member;
        let name = self.naming.domain(&spec.name);
        let attributes = [
            self.partition.map(|partition| format!(r#" domain="{}""#, escaped(partition))),
            Some(format!(r#" priority="{priority}""#)),
            budget.map(|(budget, period)| format!(r#" budget="{budget}" period="{period}""#)),
            spec.stack.map(|bytes| format!(r#" stack_size="{}""#, hex(bytes))),
            spec.trust.map(|trust| match trust {
                Trust::Trusted => r#" hydra:trusted="true""#.into(),
                Trust::SteersDma => r#" hydra:steers_dma="true""#.into(),
            }),
            Some(for_attribute(spec.purpose.as_ref())),
        ];
        let attributes: String = attributes.into_iter().flatten().collect();

        let devices =
            spec.devices.iter().filter(|device| self.facts.contains(device.name.as_str()));
        let devices = devices.filter(|device| self.may_need(&device.purpose)).map(|device| {
            let irq = device.irq_id.map_or(String::new(), |id| format!(r#" irq_id="{id}""#));
            let optional = if device.optional { r#" optional="true""# } else { "" };
            let purpose = for_attribute(device.purpose.as_ref());
            let name = &device.name;
            let vaddr = hex(device.vaddr);
            format!("<hydra:device name=\"{name}\"\tvaddr=\"{vaddr}\"{irq}{optional}{purpose}/>")
        });
        let maps = self.maps(spec).map(|MapSpec { region, vaddr, perms, symbol, purpose, .. }| {
            let purpose = for_attribute(purpose.as_ref());
            let borrowed = self.borrowed_regions.get(region.as_str()).map(|name| escaped(name));
            let symbol = symbol.as_ref().unwrap_or(region);
            let vaddr = hex(*vaddr);
            let region = borrowed.unwrap_or_else(|| self.naming.region(region));
            format!("<map mr=\"{region}\"\tvaddr=\"{vaddr}\"\tperms=\"{perms}\"\thydra:as=\"{symbol}\"{purpose}/>")
        });
        let attestable = spec.attestable.iter().map(|name| match name.as_str() {
            "code" => "<hydra:attestable name=\"code\"\telf=\"code\"/>".into(),
            _ => {
                format!("<hydra:attestable name=\"{name}\"\tmr=\"{}\"/>", self.naming.region(name))
            }
        });
        let inside = [
            format!("<program_image path=\"{name}.elf\"/>\n"),
            aligned(devices),
            aligned(maps),
            aligned(attestable),
            match &*spec.name {
                INSPECTOR => "<hydra:inspector/>".into(),
                RECOVERY => format!("<hydra:recovery {}/>", self.recovery),
                VAULT => format!("<hydra:vault {}/>", self.vault),
                TOKEN => format!("<hydra:vault_client {}/>", self.token),
                _ => String::new(),
            },
        ];
        let inside: String =
            inside.concat().lines().map(|line| format!("{indent}  {line}\n")).collect();
        let about = &spec.about;
        format!(
            "\n{indent}<!-- {about} -->\n{indent}<protection_domain name=\"{name}\"{id}{attributes}{last}>\n{inside}"
        )
    }
}

fn for_attribute(purpose: Option<&String>) -> String {
    purpose.map_or(String::new(), |purpose| format!(r#" hydra:for="{purpose}""#))
}

/// Joins lines, and aligns their tab-separated cells in columns.
fn aligned(lines: impl Iterator<Item = String>) -> String {
    let text: String = lines.map(|line| line + "\n").collect();
    let mut writer = TabWriter::new(Vec::new()).padding(1);
    writer.write_all(text.as_bytes()).expect("a vector takes any bytes");
    String::from_utf8_lossy(&writer.into_inner().expect("a vector takes any bytes")).into()
}

fn hex(number: u64) -> String {
    match (number >> 16, number & 0xffff) {
        (0, low) => format!("{low:#x}"),
        (high, low) => format!("{high:#x}_{low:04x}"),
    }
}
