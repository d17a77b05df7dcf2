//! Reads the resources that a process has used from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

fn read(process: u32, name: &str) -> Result<String> {
    fs::read_to_string(format!("/proc/{process}/{name}")).context("this needs Linux's /proc")
}

fn field(process: u32, file: &str, name: &str) -> Result<f64> {
    let text = read(process, file)?;
    let value = text.split_whitespace().skip_while(|word| *word != name).nth(1);
    Ok(value.with_context(|| format!("{file} has no {name}"))?.parse()?)
}

pub fn peak_mib(process: u32) -> Result<f64> {
    Ok(field(process, "status", "VmHWM:")? / 1024.0)
}

pub fn bytes_written(process: u32) -> Result<f64> {
    field(process, "io", "wchar:")
}

/// Returns the user and system time of a process and of its children, living or dead.
pub fn cpu_seconds(process: u32) -> Result<f64> {
    // Parses fields 4 to 17 of `stat`. Field 4 is the parent, and the last four are times in
    // hundredths of a second.
    let fields = |process: u32| -> Option<Vec<f64>> {
        let stat = read(process, "stat").ok()?;
        let (_, after_name) = stat.rsplit_once(") ")?;
        after_name.split(' ').skip(1).take(14).map(|field| field.parse().ok()).collect()
    };
    let all =
        fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let children = all.filter_map(fields).filter(|fields| fields[0] == f64::from(process));
    let own = fields(process).context("the process has ended")?;
    Ok(children.chain([own]).map(|fields| fields[10..].iter().sum::<f64>() / 100.0).sum())
}
