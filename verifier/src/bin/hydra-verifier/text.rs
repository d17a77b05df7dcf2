//! A summary for a person to read.

use hydra_verifier::Platform;

use crate::summary::{Crashes, Summary};

pub fn render(summary: &Summary) -> String {
    let verdict = format!("{:?}", summary.verdict).to_lowercase();
    let mut lines = vec![format!("{verdict}: {}", summary.reason)];
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<9} {text}"));

    let boot = summary.boot_count.map_or(String::new(), |count| format!(", boot {count}"));
    let platform = match summary.platform == Platform::Simulator.text() {
        true => "SIMULATOR, not seL4",
        false => summary.platform,
    };
    row("device", format!("{} ({platform}{boot})", summary.address));
    if let Some(time_ns) = summary.device_time_ns {
        let (size, milliseconds) = (size(summary.bytes), time_ns as f64 / 1e6);
        row(
            "measured",
            format!("{size} with {} in {milliseconds:.2} ms of device time", summary.mac),
        );
        for selected in &summary.regions {
            let name = format!("{}/{}", selected.pd, selected.region);
            row("", format!("{name:<16} {:#x}..{:#x}", selected.start, selected.end));
        }
    }
    if let Some(crashes) = summary.crashes.as_ref().filter(|crashes| crashes.count > 0) {
        row("crashes", describe(crashes));
    }
    lines.extend(summary.advice.iter().map(|advice| format!("  {advice}")));
    // Names come from a file, and must not be able to steer the terminal.
    let printable = |line: &String| line.replace(char::is_control, "\u{fffd}");
    lines.iter().map(printable).collect::<Vec<_>>().join("\n")
}

fn describe(crashes: &Crashes) -> String {
    format!(
        "{} since boot, in {}; {} restarted; the last was a {} in {}",
        crashes.count,
        crashes.domains.join(" and "),
        crashes.restarts,
        crashes.last_fault.unwrap_or("fault"),
        crashes.last_domain.as_deref().unwrap_or_default(),
    )
}

fn size(bytes: u64) -> String {
    match bytes {
        1 => "1 byte".into(),
        0..1024 => format!("{bytes} bytes"),
        1024..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1048576.0),
    }
}
