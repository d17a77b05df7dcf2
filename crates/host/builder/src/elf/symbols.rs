//! Collects the names by which a verdict says where in a program a difference lies.

use hydra_files::Symbol;
use object::{Object, ObjectSymbol, SymbolKind};

use super::Elf;
use super::sections::Section;

/// A shorter gap between two symbols is taken for padding.
const PADDING: u64 = 64;

/// Returns the symbols of these kinds, in order of address.
pub fn read(elf: &Elf, kinds: &[SymbolKind]) -> Vec<Symbol> {
    let sized = elf.symbols().filter(|s| s.size() > 0 && kinds.contains(&s.kind()));
    sorted(sized.map(|symbol| named(&symbol)).collect())
}

/// Returns `symbols`, and a name for each stretch between them. A stretch is named after its label,
/// as in assembly or an included file, or otherwise after its section.
pub fn named_ranges(elf: &Elf, symbols: &[Symbol], sections: &[Section]) -> Vec<Symbol> {
    let labels = elf.symbols().filter(|symbol| symbol.size() == 0 && symbol.is_global());
    let mut labels: Vec<_> = labels.map(|symbol| named(&symbol)).collect();
    // Where one thing ends and the next starts, prefer the label of the start.
    labels.retain(|label| !label.name.ends_with("_end"));
    labels.sort_by(|a, b| (a.start, &b.name).cmp(&(b.start, &a.name)));

    let mut all = symbols.to_vec();
    for Section { extent: section, .. } in sections {
        let starting = |list: &[Symbol], at: u64| list.partition_point(|symbol| symbol.start < at);
        let own = &symbols[starting(symbols, section.start)..starting(symbols, section.end)];
        let mut from = section.start;
        for (until, next) in own.iter().map(|s| (s.start, s.end)).chain([(section.end, 0)]) {
            while from < until {
                let following = starting(&labels, from + 1);
                let end = labels.get(following).map_or(until, |label| label.start.min(until));
                let label = labels[..following].last().filter(|label| label.start == from);
                if label.is_some() || end - from >= PADDING {
                    let name = label.unwrap_or(section).name.clone();
                    all.push(Symbol { name, start: from, end });
                }
                from = end;
            }
            from = from.max(next);
        }
    }
    sorted(all)
}

fn named<'a>(symbol: &impl ObjectSymbol<'a>) -> Symbol {
    Symbol {
        name: format!("{:#}", rustc_demangle::demangle(symbol.name().unwrap_or("?"))),
        start: symbol.address(),
        end: symbol.address().saturating_add(symbol.size()),
    }
}

fn sorted(mut symbols: Vec<Symbol>) -> Vec<Symbol> {
    symbols.sort_by(|a, b| (a.start, &a.name).cmp(&(b.start, &b.name)));
    symbols
}
