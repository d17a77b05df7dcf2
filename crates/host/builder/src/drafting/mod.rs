//! Drafts the `board.toml` of a generic board, from the SDK and the board's device tree.

mod tree;

use std::fmt::Write;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use dtoolkit::Node;
use hydra_files::Visibility;
use hydra_protocol::PAGE;

use crate::board::{Board, GENERIC, Polled};
use crate::build::Sdk;
use crate::deploy::make_folder;
use crate::integrate::quoted;
use crate::ranges::{covered, overlap, page_of};
use tree::{Placed, Tree};

/// The kinds of device, by their nodes' generic names, that cannot reach RAM by themselves. SPI and
/// CAN are left out, because some of their controllers have a DMA engine.
const WITHOUT_DMA: [&str; 7] = ["gpio", "i2c", "pwm", "rtc", "serial", "timer", "watchdog"];

/// How far above the image U-Boot loads the signed image, and how far above that the identity. Both
/// move up past any RAM that the firmware keeps there.
const FIT_OFFSET: u64 = 256 << 20;
const IDENTITY_OFFSET: u64 = 240 << 20;

/// No board has RAM above this address, and so the sums below it cannot overflow.
const MOST_ADDRESS: u64 = 1 << 52;

#[derive(Args)]
pub struct Drafting {
    /// The SDK's name for the board
    #[arg(long, value_name = "NAME")]
    pub name: String,
    /// The board's compiled device tree, as U-Boot or Linux has it
    #[arg(long, value_name = "FILE")]
    pub device_tree: PathBuf,
    /// The Microkit 2.3.0 SDK
    #[arg(long, env = "MICROKIT_SDK", value_name = "FOLDER")]
    pub sdk: PathBuf,
    /// The folder to write board.toml to. An existing file is never overwritten [default: board/NAME]
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
}

impl Drafting {
    /// Writes the file, and returns its path.
    pub fn run(&self) -> Result<PathBuf> {
        let sdk = Sdk::open(&self.sdk, &self.name, "release")?;
        let bytes = hydra_files::read(&self.device_tree, 16 << 20, "name the board's .dtb")?;
        let tree = Tree::parse(&bytes).with_context(|| self.device_tree.display().to_string())?;
        let text = self.text(&sdk, &tree)?;
        let folder = self.out.clone().unwrap_or_else(|| PathBuf::from("board").join(&self.name));
        let path = folder.join(Board::FILE);
        ensure!(
            !path.exists(),
            "{} exists already; name another folder with --out",
            path.display()
        );
        make_folder(&folder)?;
        hydra_files::create(&path, text.as_bytes(), Visibility::Public)?;
        Ok(path)
    }

    fn text(&self, sdk: &Sdk, tree: &Tree) -> Result<String> {
        let (architecture, image) = sdk.loader()?;
        let kernels_ram = sdk.ram()?;
        // Some trees leave the size of RAM for the boot loader to fill in.
        let mut ram = tree.addresses_under("/memory");
        if !kernels_ram.iter().all(|range| covered(range, ram.iter().cloned())) {
            ram = kernels_ram;
        }
        let mut reserved = tree.addresses_under("/reserved-memory/");
        let listed = tree.fdt.memory_reservations();
        reserved.extend(listed.map(|it| it.address()..it.address().saturating_add(it.size())));
        reserved.sort_by_key(|range| (range.start, range.end));
        reserved.dedup();
        let is_in_ram = |node: &Placed| ram.iter().any(|ram| overlap(ram, &node.addresses[0]));
        if let Some(device) = tree.console().filter(|node| is_in_ram(node)) {
            let name = &self.name;
            anyhow::bail!(
                "{:?} lies in the RAM of {name}; is this that board's tree?",
                device.path
            );
        }

        let fit = reserved.iter().fold(image + FIT_OFFSET, |fit, firmware| {
            match overlap(firmware, &(fit..fit.saturating_add(FIT_OFFSET))) {
                true => firmware.end.min(MOST_ADDRESS).next_multiple_of(16 << 20),
                false => fit,
            }
        });
        let identity = fit + IDENTITY_OFFSET;
        let loaded = image..identity + (1 << 20);
        let advice = match covered(&loaded, ram.iter().cloned()) {
            true => "",
            false => {
                "# TO DO: RAM is too small for these addresses. Move `fit` and `identity` into it.\n"
            }
        };
        let mut text = format!(
            r#"# docs/guides/boards.md explains each setting.
version = 1
microkit_board = {name}
architecture = {architecture}
family = "{GENERIC}"
profile = "production"

[boot]
image = {image:#x}
{advice}fit = {fit:#x}
identity = {identity:#x}
# U-Boot's `mmc list` shows which number the card has.
disk = "mmc 0:1"
seed = true
# A network command makes U-Boot set up the clocks, the pins and the PHY, even if `dhcp` fails.
prepare = ["setenv autoload no", "setenv netretry no", "setenv bootpretryperiod 1000", "dhcp"]

[memory]
ram = {ram}
# Add any RAM that the firmware keeps and the device tree does not list.
reserved = {reserved}

[devices]
{uart}

# These registers cannot start DMA. A domain that maps any others must be trusted.
[without_dma]
"#,
            name = quoted(&self.name),
            architecture = toml::Value::try_from(architecture)?,
            ram = list(&ram),
            reserved = list(&reserved),
            uart = uart(tree).unwrap_or("# HYDRA does not know the console's UART.".into()),
        );
        for (kind, pages) in without_dma(tree) {
            writeln!(text, "{kind}_{:x} = {}", pages.start, table(&pages))?;
        }
        Ok(text)
    }
}

fn table(Range { start, end }: &Range<u64>) -> String {
    format!("{{ start = {start:#x}, end = {end:#x} }}")
}

fn list(ranges: &[Range<u64>]) -> String {
    format!("[{}]", Vec::from_iter(ranges.iter().map(table)).join(", "))
}

fn pages(addresses: &Range<u64>) -> Range<u64> {
    page_of(addresses.start)..page_of(addresses.end - 1).saturating_add(PAGE as u64)
}

/// Returns the setting for the console's UART, if it is of a kind that is known.
fn uart(tree: &Tree) -> Option<String> {
    let node = tree.console()?;
    let polled = |data, status, bit, means_room| Polled { data, status, bit, means_room, bits: 32 };
    let Polled { data, status, bit, means_room, bits } = if node.is_compatible(&["arm,pl011"]) {
        polled(0x00, 0x18, 5, false)
    } else if node.is_compatible(&["cdns,uart-r1p12", "xlnx,zynqmp-uart", "xlnx,xuartps"]) {
        polled(0x30, 0x2c, 4, false)
    } else if node.is_compatible(&["fsl,imx6q-uart"]) {
        polled(0x40, 0xb4, 4, false)
    } else if node.is_compatible(&["amlogic,meson-gx-uart"]) {
        polled(0x00, 0x0c, 21, false)
    } else if node.is_compatible(&["brcm,bcm2835-aux-uart"]) {
        polled(0x00, 0x14, 5, true)
    } else if node.is_compatible(&["ns16550", "ns16550a", "ns16750", "snps,dw-apb-uart"]) {
        let status = 5 << node.number("reg-shift").unwrap_or(0).min(4);
        let bits = if node.number("reg-io-width") == Some(4) { 32 } else { 8 };
        Polled { bits, ..polled(0, status, 5, true) }
    } else {
        return None;
    };
    let page = page_of(node.addresses[0].start);
    let [data, status] = [data, status].map(|at| node.addresses[0].start - page + u64::from(at));
    let width = if bits == 32 { String::new() } else { format!(", bits = {bits}") };
    let polled = format!("data = {data:#x}, status = {status:#x}, bit = {bit}");
    Some(format!(
        "uart = {{ registers = {page:#x}, polled = {{ {polled}, means_room = {means_room}{width} }} }}"
    ))
}

/// Returns the pages that hold only registers of harmless kinds, each with the kind's name.
fn without_dma(tree: &Tree) -> Vec<(&'static str, Range<u64>)> {
    let kind_of = |node: &Placed| {
        let kind = WITHOUT_DMA.into_iter().find(|kind| *kind == node.node.name_without_address());
        kind.filter(|_| !node.has("iommus"))
    };
    let others = tree.nodes.iter().filter(|node| kind_of(node).is_none());
    let mut taken = Vec::from_iter(others.flat_map(|node| &node.addresses).map(pages));
    let mut harmless: Vec<(&str, Range<u64>)> = Vec::new();
    let mut nodes = Vec::from_iter(tree.nodes.iter().filter_map(|it| Some((kind_of(it)?, it))));
    nodes.sort_by_key(|(_, node)| node.addresses[0].start);
    for (kind, node) in nodes {
        let own = pages(&node.addresses[0]);
        if taken.iter().any(|other| overlap(other, &own)) {
            continue;
        }
        taken.push(own.clone());
        match harmless.last_mut() {
            Some((last, range)) if *last == kind && range.end == own.start => range.end = own.end,
            _ => harmless.push((kind, own)),
        }
    }
    harmless
}
