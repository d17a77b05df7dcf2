//! Decides from its signed manifests whether a card takes an update.

use hydra_block::SECTOR;
use hydra_protocol::CommandError;

use crate::card::{Anchor, SLOT_BYTES, State};
use crate::commands::Begin;
use crate::contents::{Result, require};
use crate::signed::{DataManifest, Manifest, SignedData};

/// Checks a release, and any per-device bytes that are `given` with it. `held` describes the bytes
/// in the active slot, which the release inherits if none are given.
pub fn admit(
    command: &Begin,
    given: Option<&SignedData>,
    held: Option<&DataManifest>,
    anchor: &Anchor,
    state: &State,
) -> Result<()> {
    let manifest = &command.signed.manifest;
    require(command.signed.is_signed_by(&anchor.key), CommandError::WrongSignature)?;
    require(manifest.board == anchor.board, CommandError::WrongBoard)?;
    if let Some(given) = given {
        admit_data(given, anchor, state)?;
    }

    let given = given.map(|given| &given.manifest);
    let has_room = anchor.data_room != 0;
    let finds_its_bytes = manifest.layout == given.or(held).map_or(anchor.layout, |d| d.layout);
    let needs_no_bytes = has_room && manifest.layout == anchor.bare_layout;
    require(finds_its_bytes || needs_no_bytes, CommandError::WrongLayout)?;

    let has_newer_data = given.is_some_and(|new| held.is_none_or(|old| new.version > old.version));
    require(is_new_enough(manifest, has_newer_data, state), CommandError::OlderVersion)?;
    require(command.length >= manifest.size, CommandError::Truncated)?;
    let reserved = if has_room { u64::from(anchor.data_room.get()) + SECTOR as u64 } else { 0 };
    let most = manifest.size.get().min(SLOT_BYTES.saturating_sub(reserved));
    require(command.length.get() <= most, CommandError::Oversized)
}

fn admit_data(signed: &SignedData, anchor: &Anchor, state: &State) -> Result<()> {
    let manifest = &signed.manifest;
    require(signed.is_signed_by(&anchor.key), CommandError::WrongDataSignature)?;
    require(anchor.data_room != 0 && manifest.size <= anchor.data_room, CommandError::NoRoom)?;
    require(manifest.device == anchor.device, CommandError::WrongDevice)?;
    require(manifest.bare_layout == anchor.bare_layout, CommandError::WrongLayout)?;
    require(manifest.version >= state.data_version, CommandError::OlderData)
}

fn is_new_enough(manifest: &Manifest, has_newer_data: bool, state: &State) -> bool {
    if state.damaged.exists() {
        // The release that was damaged may be sent again.
        manifest.version >= state.damaged.version
    } else if manifest.release == state.active.release {
        has_newer_data && manifest.version >= state.active.version
    } else {
        manifest.version > state.active.version
    }
}
