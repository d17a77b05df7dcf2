//! The spec's bytes: a little-endian rkyv 0.8 archive, with its root record last.
//!
//! A vector is an `i32` offset from its own address, then a `u32` length.

use anyhow::{Context, Result, bail, ensure};

use super::model::{Cap, Extra, Kind, Object, ObjectId, Rights};

const ROOT_BYTES: usize = 112;
const OBJECT_BYTES: usize = 64;
pub const ENTRY_BYTES: usize = 40;
const FILL_BYTES: usize = 40;

/// An object starts with its name. The offsets below count from the tag that follows.
const NAME_BYTES: usize = 16;
const FRAME_INIT: usize = 32;

pub struct Archive<B>(pub B);

impl<B: AsRef<[u8]>> Archive<B> {
    pub fn objects(&self) -> Result<Vec<Object>> {
        // Vectors that overlap could make a small spec take any amount of memory.
        let mut room = self.0.as_ref().len() / ENTRY_BYTES;
        let objects = self.vector(self.root()?, OBJECT_BYTES)?;
        objects.map(|at| self.object(at + NAME_BYTES, &mut room)).collect()
    }

    /// The frame's place among those whose bytes stand in the image, if it is one.
    pub fn embedded_index(&self, frame: ObjectId) -> Result<Option<usize>> {
        let init = self.object_at(frame)? + FRAME_INIT;
        (self.u8(init)? == 1).then(|| Ok(self.u64(init + 8)? as usize)).transpose()
    }

    /// The bytes that the boot code will put into a frame that is not embedded.
    pub fn filled_frame(&self, frame: ObjectId, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        for fill in self.vector(self.object_at(frame)? + FRAME_INIT + 4, FILL_BYTES)? {
            let is_deflated_data = [self.u8(fill + 16)?, self.u8(fill + 20)?] == [0, 1];
            ensure!(is_deflated_data, "its bytes are not known until the device boots");
            let (start, length) = self.extent(fill + 24)?;
            let inflated = miniz_oxide::inflate::decompress_to_vec(self.slice(start, length)?).ok();
            let place = bytes.get_mut(self.u64(fill)? as usize..self.u64(fill + 8)? as usize);
            match (inflated, place) {
                (Some(data), Some(place)) if data.len() == place.len() => {
                    place.copy_from_slice(&data)
                }
                _ => bail!("a frame's fill is malformed"),
            }
        }
        Ok(bytes)
    }

    fn root(&self) -> Result<usize> {
        self.0.as_ref().len().checked_sub(ROOT_BYTES).context("the capDL spec is too short")
    }

    fn object_at(&self, id: ObjectId) -> Result<usize> {
        Ok(self.extent(self.root()?)?.0 + id * OBJECT_BYTES + NAME_BYTES)
    }

    fn object(&self, at: usize, room: &mut usize) -> Result<Object> {
        let kind = self.kind(at)?;
        let mut object = Object::new(kind);
        match kind {
            Kind::CNode => object.size_bits = self.u8(at + 4)?,
            Kind::Frame => {
                object.size_bits = self.u8(at + 8)?;
                object.physical = (self.u8(at + 16)? == 1).then_some(self.u64(at + 24)?);
            }
            Kind::Tcb => object.extra = self.thread(self.pointer(at + 12)?)?,
            Kind::SchedContext => {
                (object.extra.period, object.extra.budget) =
                    (self.u64(at + 16)?, self.u64(at + 24)?)
            }
            Kind::PageTable => object.level = self.u8(at + 7)?,
            _ => {}
        }
        if let Some(offset) = slots_offset(kind) {
            for entry in self.vector(at + offset, ENTRY_BYTES)? {
                *room = room.checked_sub(1).context("the capDL spec's vectors overlap")?;
                object.slots.insert(self.u32(entry)?, self.cap(entry)?);
            }
        }
        Ok(object)
    }

    fn thread(&self, at: usize) -> Result<Extra> {
        Ok(Extra {
            ipc_buffer_addr: self.u64(at)?,
            core: self.u64(at + 8)?,
            priority: self.u8(at + 16)?,
            partition: (self.u8(at + 20)? == 1).then_some(self.u8(at + 21)?),
            ip: self.u64(at + 24)?,
            sp: self.u64(at + 32)?,
            ..Extra::default()
        })
    }

    fn cap(&self, entry: usize) -> Result<Cap> {
        let kind = self.kind(entry + 8)?;
        let fields = CapFields::of(kind);
        let byte = |offset: Option<usize>| offset.map_or(Ok(0), |offset| self.u8(entry + offset));
        let right = |n: usize| Ok::<_, anyhow::Error>(byte(fields.rights.map(|at| at + n))? != 0);
        Ok(Cap {
            kind,
            object: self.u32(entry + fields.object)? as ObjectId,
            rights: Rights {
                read: right(0)?,
                write: right(1)?,
                grant: right(2)?,
                grant_reply: right(3)?,
            },
            word: fields.word.map_or(Ok(0), |offset| self.u64(entry + offset))?,
            guard_size: byte(fields.guard_size)?,
            cached: byte(fields.cached)? != 0,
            executable: byte(fields.executable)? != 0,
        })
    }

    fn kind(&self, at: usize) -> Result<Kind> {
        let tag = self.u8(at)?;
        Kind::from_tag(tag).with_context(|| format!("the capDL spec has an unknown tag {tag}"))
    }

    /// The start and length of the vector whose header is at `at`.
    fn extent(&self, at: usize) -> Result<(usize, usize)> {
        Ok((self.pointer(at)?, self.u32(at + 4)? as usize))
    }

    fn pointer(&self, at: usize) -> Result<usize> {
        Ok(at.wrapping_add_signed(self.u32(at)? as i32 as isize))
    }

    /// The address of each item of a vector.
    fn vector(&self, at: usize, item_bytes: usize) -> Result<impl Iterator<Item = usize> + use<B>> {
        let (start, length) = self.extent(at)?;
        self.slice(start, length * item_bytes)?;
        Ok((0..length).map(move |index| start + index * item_bytes))
    }

    fn slice(&self, at: usize, length: usize) -> Result<&[u8]> {
        let slice = self.0.as_ref().get(at..).and_then(|rest| rest.get(..length));
        slice.context("the capDL spec points outside itself")
    }

    fn u8(&self, at: usize) -> Result<u8> {
        Ok(self.slice(at, 1)?[0])
    }

    fn u32(&self, at: usize) -> Result<u32> {
        Ok(u32::from_le_bytes(self.slice(at, 4)?.try_into()?))
    }

    fn u64(&self, at: usize) -> Result<u64> {
        Ok(u64::from_le_bytes(self.slice(at, 8)?.try_into()?))
    }
}

impl Archive<&mut [u8]> {
    /// Replaces an object's capabilities with as many or fewer, or a prefilled frame with a CNode.
    pub fn store(&mut self, id: ObjectId, object: &Object) -> Result<()> {
        if self.kind(self.object_at(id)?)? == Kind::Frame && object.kind == Kind::CNode {
            self.frame_to_cnode(self.object_at(id)?, object.size_bits)?;
        }
        let header = self.object_at(id)? + slots_offset(object.kind).context("it has no slots")?;
        let (start, room) = self.extent(header)?;
        ensure!(
            object.slots.len() <= room,
            "the image has room for {room} capability slots here, and needs {}; \
             give the largest regions page_size=\"0x20_0000\"",
            object.slots.len()
        );
        self.put(header + 4, &(object.slots.len() as u32).to_le_bytes());
        for (index, (slot, cap)) in object.slots.iter().enumerate() {
            self.put(start + index * ENTRY_BYTES, &encode_entry(*slot, cap));
        }
        Ok(())
    }

    /// The CNode's entries go where the frame's fill was.
    fn frame_to_cnode(&mut self, at: usize, size_bits: u8) -> Result<()> {
        let fill =
            self.vector(at + FRAME_INIT + 4, FILL_BYTES)?.next().context("it has no fill")?;
        let (start, length) = self.extent(fill + 24)?;
        let entries = start.next_multiple_of(8);
        let room = (start + length).saturating_sub(entries) / ENTRY_BYTES;
        self.put(at, &[0; OBJECT_BYTES - NAME_BYTES]);
        self.put(at, &[Kind::CNode as u8, 0, 0, 0, size_bits]);
        self.put(at + 8, &(entries.wrapping_sub(at + 8) as u32).to_le_bytes());
        self.put(at + 12, &(room as u32).to_le_bytes());
        Ok(())
    }

    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
    }
}

fn encode_entry(slot: u32, cap: &Cap) -> [u8; ENTRY_BYTES] {
    let mut entry = [0; ENTRY_BYTES];
    let mut put = |offset: Option<usize>, bytes: &[u8]| {
        if let Some(offset) = offset {
            entry[offset..][..bytes.len()].copy_from_slice(bytes);
        }
    };
    let (fields, Rights { read, write, grant, grant_reply }) =
        (CapFields::of(cap.kind), cap.rights);
    put(Some(0), &slot.to_le_bytes());
    put(Some(8), &[cap.kind as u8]);
    put(Some(fields.object), &(cap.object as u32).to_le_bytes());
    put(fields.rights, &[read, write, grant, grant_reply].map(u8::from));
    put(fields.word, &cap.word.to_le_bytes());
    put(fields.guard_size, &[cap.guard_size]);
    put(fields.cached, &[cap.cached.into()]);
    put(fields.executable, &[cap.executable.into()]);
    entry
}

/// Where an object keeps its vector of capabilities.
fn slots_offset(kind: Kind) -> Option<usize> {
    match kind {
        Kind::CNode | Kind::PageTable => Some(8),
        Kind::Tcb | Kind::ArmIrq => Some(4),
        _ => None,
    }
}

/// Where a capability's fields lie in its entry.
#[derive(Default)]
struct CapFields {
    object: usize,
    rights: Option<usize>,
    word: Option<usize>,
    guard_size: Option<usize>,
    cached: Option<usize>,
    executable: Option<usize>,
}

impl CapFields {
    fn of(kind: Kind) -> Self {
        let narrow = Self { object: 12, ..Self::default() };
        let wide = Self { object: 16, word: Some(24), ..Self::default() };
        match kind {
            Kind::Endpoint | Kind::Notification => Self { rights: Some(32), ..wide },
            Kind::CNode => Self { guard_size: Some(32), ..wide },
            Kind::Frame => {
                Self { rights: Some(16), cached: Some(20), executable: Some(21), ..narrow }
            }
            _ => narrow,
        }
    }
}
