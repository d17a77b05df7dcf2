//! `build`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use hydra_image::deploy::Identity;
use hydra_image::{Inputs, Release};

#[derive(Args)]
pub struct Build {
    #[command(flatten)]
    inputs: Inputs,
    /// Where to write
    #[arg(long, value_name = "FOLDER")]
    out: PathBuf,
    #[command(flatten, next_help_heading = "A device for development, made if --address is given")]
    identity: Identity,
}

impl Build {
    pub fn run(self) -> Result<()> {
        let release = Release::build(&self.inputs)?;
        match self.identity.address {
            Some(_) => release.write_device(&self.identity, &self.out)?,
            None => release.write(&self.out)?,
        }
        let (image, reference) = (self.out.join("loader.img"), release.reference());
        println!("{}: release {}", image.display(), hex::encode(reference.release()));
        for region in reference.regions() {
            println!("  {:<20} {:#x}..{:#x}", region.to_string(), region.start, region.end);
        }
        Ok(())
    }
}
