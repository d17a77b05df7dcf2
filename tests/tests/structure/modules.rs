//! No modules of a crate depend on each other in a cycle.
//!
//! Siblings are compared with one another, each together with the modules inside it. A module's
//! dependencies are the paths in its source that start with `crate` or `super`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hydra_tests::in_checkout;
use syn::visit::Visit;
use syn::{Item, UseTree};

type Module = Vec<String>;

/// The paths in one file, outside its tests.
#[derive(Default)]
struct Paths(Vec<Module>);

impl Paths {
    fn add(&mut self, mut path: Module, tree: &UseTree) {
        match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add(path, &step.tree);
            }
            UseTree::Group(group) => group.items.iter().for_each(|t| self.add(path.clone(), t)),
            UseTree::Name(syn::UseName { ident })
            | UseTree::Rename(syn::UseRename { ident, .. }) => {
                self.0.push([path, vec![ident.to_string()]].concat());
            }
            UseTree::Glob(_) => self.0.push(path),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add(Vec::new(), &item.tree);
    }

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|step| step.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate {
    /// From the crate's root.
    paths: BTreeMap<Module, Vec<Module>>,
    /// What a parent takes from a child, others may name through the parent.
    aliases: BTreeMap<Module, Module>,
}

impl Crate {
    fn read(&mut self, file: &Path, module: Module) {
        let source = syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap();
        let children = source.items.iter().filter_map(|item| match item {
            Item::Mod(child) if child.content.is_none() => Some(child.ident.to_string()),
            _ => None,
        });
        let children: Vec<_> = children.filter(|name| name != "tests").collect();
        let mut paths = Paths::default();
        let mut absolute = Vec::new();
        paths.visit_file(&source);
        for path in paths.0.into_iter().filter(|path| path.len() > 1) {
            let up = path.iter().take_while(|step| *step == "super").count();
            if path[0] == "crate" {
                absolute.push(path[1..].to_vec());
            } else if up > 0 {
                absolute.push([&module[..module.len() - up], &path[up..]].concat());
            } else if children.contains(&path[0]) {
                let alias = [&module[..], &path[path.len() - 1..]].concat();
                self.aliases.insert(alias, [&module[..], &path].concat());
            }
        }
        for child in children {
            let files = [format!("{child}.rs"), format!("{child}/mod.rs")];
            if let Some(file) = files.iter().map(|f| file.with_file_name(f)).find(|f| f.exists()) {
                self.read(&file, [module.clone(), vec![child]].concat());
            }
        }
        self.paths.insert(module, absolute);
    }

    /// Each dependency of one sibling on another.
    fn edges(&self) -> BTreeSet<(String, String)> {
        let mut edges = BTreeSet::new();
        for (from, path) in self.paths.iter().flat_map(|(m, all)| all.iter().map(move |p| (m, p))) {
            let shared = from.iter().zip(path).take_while(|(a, b)| a == b).count();
            let (Some(from), Some(named)) = (from.get(..=shared), path.get(..=shared)) else {
                continue;
            };
            let is_module = self.paths.contains_key(named);
            let to = if is_module {
                Some(named)
            } else {
                self.aliases.get(named).map(|p| &p[..=shared])
            };
            edges.extend(to.filter(|to| *to != from).map(|to| (from.join("::"), to.join("::"))));
        }
        edges
    }
}

/// The dependencies that lie on or between cycles.
fn cycles(root: &Path) -> BTreeSet<(String, String)> {
    let mut all = Crate::default();
    all.read(root, Vec::new());
    let mut edges = all.edges();
    loop {
        let (sources, sinks): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| sinks.contains(from) && sources.contains(to));
        if edges.len() == before {
            return edges;
        }
    }
}

#[test]
fn no_crate_has_a_cycle() {
    let folders = [
        "crates",
        "crates/attest",
        "crates/client",
        "crates/host",
        "crates/net",
        "crates/platform",
        "crates/recovery",
        "crates/replicas",
        "crates/vault",
        "pds",
        "verifier",
    ]
    .map(in_checkout);
    let crates = folders.iter().flat_map(|folder| folder.read_dir().unwrap());
    let crates = crates.map(|entry| entry.unwrap().path()).chain([in_checkout("verifier")]);
    let roots = ["lib.rs", "main.rs", "bin/hydra-image/main.rs", "bin/hydra-verifier/main.rs"];
    let roots = crates.flat_map(|folder| roots.map(|root| folder.join("src").join(root)));
    let roots: Vec<_> = roots.filter(|root| root.exists()).collect();
    assert!(roots.len() > 30);
    let found: Vec<_> = roots
        .iter()
        .map(|root| (root, cycles(root)))
        .filter(|(_, found)| !found.is_empty())
        .collect();
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn a_cycle_through_a_re_export_is_found() {
    let folder = tempfile::tempdir().unwrap();
    for (name, source) in [
        ("lib.rs", "mod a; mod b; mod c; pub use a::A;"),
        ("a.rs", "use super::{b::B, c};"),
        ("b.rs", "fn f(_: crate::A) {}"),
        ("c.rs", ""),
    ] {
        std::fs::write(folder.path().join(name), source).unwrap();
    }
    let both = [("a".into(), "b".into()), ("b".into(), "a".into())];
    assert_eq!(cycles(&folder.path().join("lib.rs")), both.into());
}
