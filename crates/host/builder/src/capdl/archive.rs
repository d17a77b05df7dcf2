//! Reads objects out of the spec's bytes, and writes changed ones back in place.

use std::mem::offset_of;

use anyhow::{Context, Result, bail, ensure};
use zerocopy::{FromBytes, IntoBytes};

use super::layout::{
    self, BadgedCap, CNode, CNodeCap, Entry, Fill, Frame, FrameCap, Interrupt, NamedObject,
    PageTable, PlainCap, Pointer, SOME, SchedContext, Spec, Tcb, TcbExtra, Variant, Vector, Word,
};
use super::model::{Cap, Extra, Kind, Object, ObjectId, Rights};
use crate::arch::Architecture;

pub const ENTRY_BYTES: usize = size_of::<Entry>();

/// Gives the offset of a field from the tag of the variant that has it.
macro_rules! field {
    ($record:ty, $field:ident) => {
        offset_of!(Variant<$record>, value.$field)
    };
}

/// The spec's bytes. An object or a capability is found by the offset of its tag.
pub struct Archive<B>(pub B, pub Architecture);

impl<B: AsRef<[u8]>> Archive<B> {
    pub fn objects(&self) -> Result<Vec<Object>> {
        // Count the entries, since overlapping vectors could make a small spec take any amount of
        // memory.
        let mut room = self.0.as_ref().len() / ENTRY_BYTES;
        let objects = self.items::<NamedObject>(self.object_list()?)?;
        objects.map(|at| self.object(at + offset_of!(NamedObject, object), &mut room)).collect()
    }

    /// Returns the frame's index among those whose bytes are stored in the image, if it is one.
    pub fn embedded_index(&self, frame: ObjectId) -> Result<Option<usize>> {
        let init: Variant<Word> = self.read(self.object_at(frame)? + field!(Frame, init))?;
        Ok((init.tag == layout::INIT_EMBEDDED).then_some(init.value.0.get() as usize))
    }

    /// Returns the bytes that the boot code will put into a frame that is not embedded.
    pub fn filled_frame(&self, frame: ObjectId, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        for at in self.fills(self.object_at(frame)?)? {
            let Fill { start, end, content, .. } = self.read(at)?;
            ensure!(
                (content.tag, content.value.tag) == (layout::CONTENT_DATA, layout::DATA_DEFLATED),
                "its bytes are not known until the device boots"
            );
            let (first, length) = self.deflated_bytes(at)?;
            let inflated = miniz_oxide::inflate::decompress_to_vec(self.slice(first, length)?).ok();
            match (inflated, bytes.get_mut(start.0.get() as usize..end.0.get() as usize)) {
                (Some(data), Some(place)) if data.len() == place.len() => {
                    place.copy_from_slice(&data)
                }
                _ => bail!("a frame's fill is malformed"),
            }
        }
        Ok(bytes)
    }

    fn object_list(&self) -> Result<usize> {
        let root = self.0.as_ref().len().checked_sub(size_of::<Spec>());
        Ok(root.context("the capDL spec is too short")? + offset_of!(Spec, objects))
    }

    fn object_at(&self, id: ObjectId) -> Result<usize> {
        let (first, _) = self.extent(self.object_list()?)?;
        Ok(first + id * size_of::<NamedObject>() + offset_of!(NamedObject, object))
    }

    fn object(&self, at: usize, room: &mut usize) -> Result<Object> {
        let kind = self.kind(at)?;
        let mut object = Object::new(kind);
        match kind {
            Kind::CNode => object.size_bits = self.value::<CNode>(at)?.size_bits,
            Kind::Frame => {
                let Frame { size_bits, physical, .. } = self.value(at)?;
                object.size_bits = size_bits;
                object.physical = (physical.tag == SOME).then_some(physical.value.0.get());
            }
            Kind::Tcb => object.extra = self.thread(self.follow(at + field!(Tcb, extra))?)?,
            Kind::SchedContext => {
                let SchedContext { period, budget, .. } = self.value(at)?;
                object.extra.period = period.0.get();
                object.extra.budget = budget.0.get();
            }
            Kind::PageTable => {
                object.span_bits = self.1.span_bits(self.value::<PageTable>(at)?.level.value)
            }
            _ => {}
        }
        if let Some(offset) = slots_offset(kind) {
            for entry in self.items::<Entry>(at + offset)? {
                *room = room.checked_sub(1).context("the capDL spec's vectors overlap")?;
                let slot = self.read::<Entry>(entry)?.slot.0.get();
                object.slots.insert(slot, self.cap(entry + offset_of!(Entry, cap))?);
            }
        }
        Ok(object)
    }

    fn thread(&self, at: usize) -> Result<Extra> {
        let extra: TcbExtra = self.read(at)?;
        Ok(Extra {
            ipc_buffer_addr: extra.ipc_buffer_addr.0.get(),
            core: extra.affinity.0.get(),
            priority: extra.priority,
            partition: (extra.domain.tag == SOME).then_some(extra.domain.value),
            ip: extra.ip.0.get(),
            sp: extra.sp.0.get(),
            ..Extra::default()
        })
    }

    fn cap(&self, at: usize) -> Result<Cap> {
        let kind = self.kind(at)?;
        let to = |object: layout::Half| Cap::new(kind, object.0.get() as ObjectId);
        Ok(match kind {
            Kind::Endpoint | Kind::Notification => {
                let BadgedCap { object, badge, rights } = self.value(at)?;
                Cap { word: badge.0.get(), rights: rights.into(), ..to(object) }
            }
            Kind::CNode => {
                let CNodeCap { object, guard, guard_size } = self.value(at)?;
                Cap { word: guard.0.get(), guard_size, ..to(object) }
            }
            Kind::Frame => {
                let FrameCap { object, rights, cached, executable } = self.value(at)?;
                let cap = Cap { rights: rights.into(), ..to(object) };
                from_stored(Cap { cached: cached != 0, executable: executable != 0, ..cap })
            }
            _ => to(self.value::<PlainCap>(at)?.object),
        })
    }

    fn kind(&self, at: usize) -> Result<Kind> {
        let tag: u8 = self.read(at)?;
        Kind::from_tag(tag, self.1)
            .with_context(|| format!("the capDL spec has an unknown tag {tag}"))
    }

    /// Yields the offset of each [`Fill`] of a frame that is not embedded.
    fn fills(&self, frame: usize) -> Result<impl Iterator<Item = usize> + use<B>> {
        self.items::<Fill>(frame + field!(Frame, init) + offset_of!(Variant<Vector>, value))
    }

    /// Returns the start and the length of a fill's bytes.
    fn deflated_bytes(&self, fill: usize) -> Result<(usize, usize)> {
        self.extent(fill + offset_of!(Fill, content.value.value))
    }

    /// Returns the start and the length of the [`Vector`] at `at`.
    fn extent(&self, at: usize) -> Result<(usize, usize)> {
        let length = self.read::<Vector>(at)?.length.0.get() as usize;
        Ok((self.follow(at + offset_of!(Vector, first))?, length))
    }

    /// Yields the offset of each item of the [`Vector`] at `at`.
    fn items<T>(&self, at: usize) -> Result<impl Iterator<Item = usize> + use<B, T>> {
        let (start, length) = self.extent(at)?;
        self.slice(start, length * size_of::<T>())?;
        Ok((0..length).map(move |index| start + index * size_of::<T>()))
    }

    fn follow(&self, pointer: usize) -> Result<usize> {
        Ok(pointer.wrapping_add_signed(self.read::<Pointer>(pointer)?.0.get() as isize))
    }

    /// Reads the value of the variant whose tag is at `at`.
    fn value<T: FromBytes>(&self, at: usize) -> Result<T> {
        Ok(self.read::<Variant<T>>(at)?.value)
    }

    fn read<T: FromBytes>(&self, at: usize) -> Result<T> {
        let value = T::read_from_bytes(self.slice(at, size_of::<T>())?);
        Ok(value.unwrap_or_else(|_| unreachable!("the slice has its size")))
    }

    fn slice(&self, at: usize, length: usize) -> Result<&[u8]> {
        let slice = self.0.as_ref().get(at..).and_then(|rest| rest.get(..length));
        slice.context("the capDL spec points outside itself")
    }
}

impl Archive<&mut [u8]> {
    /// Replaces an object's capabilities with as many or fewer, or a prefilled frame with a CNode.
    pub fn store(&mut self, id: ObjectId, object: &Object) -> Result<()> {
        let at = self.object_at(id)?;
        if self.kind(at)? == Kind::Frame && object.kind == Kind::CNode {
            self.frame_to_cnode(at, object.size_bits)?;
        }
        let slots = at + slots_offset(object.kind).context("it has no slots")?;
        let (start, room) = self.extent(slots)?;
        ensure!(
            object.slots.len() <= room,
            "the image has room for {room} capability slots here, and needs {}; \
             give the largest regions page_size=\"0x20_0000\"",
            object.slots.len()
        );
        self.put_vector(slots, start, object.slots.len());
        for (entry, (slot, cap)) in (start..).step_by(ENTRY_BYTES).zip(&object.slots) {
            self.put(entry, &[0; ENTRY_BYTES]);
            self.put(entry + offset_of!(Entry, slot), &slot.to_le_bytes());
            self.put_cap(entry + offset_of!(Entry, cap), &to_stored(*cap));
        }
        Ok(())
    }

    /// Turns a prefilled frame into a CNode, whose entries go where the frame's fill was.
    fn frame_to_cnode(&mut self, at: usize, size_bits: u8) -> Result<()> {
        let (start, length) =
            self.deflated_bytes(self.fills(at)?.next().context("it has no fill")?)?;
        let entries = start.next_multiple_of(align_of::<Entry>());
        let room = (start + length).saturating_sub(entries) / ENTRY_BYTES;
        self.put(at, &[0; size_of::<NamedObject>() - offset_of!(NamedObject, object)]);
        self.put(at, &[Kind::CNode.tag(self.1)]);
        self.put(at + field!(CNode, size_bits), &[size_bits]);
        self.put_vector(at + field!(CNode, slots), entries, room);
        Ok(())
    }

    fn put_cap(&mut self, at: usize, cap: &Cap) {
        let object = (cap.object as u32).to_le_bytes();
        let word = cap.word.to_le_bytes();
        let rights = layout::Rights::from(cap.rights);
        let fields: &[(usize, &[u8])] = match cap.kind {
            Kind::Endpoint | Kind::Notification => &[
                (field!(BadgedCap, object), &object),
                (field!(BadgedCap, badge), &word),
                (field!(BadgedCap, rights), rights.as_bytes()),
            ],
            Kind::CNode => &[
                (field!(CNodeCap, object), &object),
                (field!(CNodeCap, guard), &word),
                (field!(CNodeCap, guard_size), cap.guard_size.as_bytes()),
            ],
            Kind::Frame => &[
                (field!(FrameCap, object), &object),
                (field!(FrameCap, rights), rights.as_bytes()),
                (field!(FrameCap, cached), cap.cached.as_bytes()),
                (field!(FrameCap, executable), cap.executable.as_bytes()),
            ],
            _ => &[(field!(PlainCap, object), &object)],
        };
        self.put(at, &[cap.kind.tag(self.1)]);
        fields.iter().for_each(|(offset, bytes)| self.put(at + offset, bytes));
    }

    fn put_vector(&mut self, at: usize, first: usize, length: usize) {
        let pointer = at + offset_of!(Vector, first);
        self.put(pointer, &(first.wrapping_sub(pointer) as u32).to_le_bytes());
        self.put(at + offset_of!(Vector, length), &(length as u32).to_le_bytes());
    }

    fn put(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// Encodes a deferred mapping as one without any right, which makes seL4 leave its place empty. The
/// two rights to grant mean nothing for a frame, so `grant` marks the mapping as deferred and
/// `grant_reply` says whether it is executable.
fn to_stored(cap: Cap) -> Cap {
    let rights = Rights { read: false, write: false, grant: true, grant_reply: cap.executable };
    if cap.deferred { Cap { rights, executable: false, deferred: false, ..cap } } else { cap }
}

fn from_stored(cap: Cap) -> Cap {
    match (cap.rights, cap.executable) {
        (Rights { read: false, write: false, grant: true, grant_reply: executable }, false) => {
            let rights = Rights { read: true, ..Rights::default() };
            Cap { rights, executable, deferred: true, ..cap }
        }
        _ => cap,
    }
}

/// Returns the offset of an object's vector of capabilities.
fn slots_offset(kind: Kind) -> Option<usize> {
    match kind {
        Kind::CNode => Some(field!(CNode, slots)),
        Kind::PageTable => Some(field!(PageTable, slots)),
        Kind::Tcb => Some(field!(Tcb, slots)),
        Kind::Interrupt => Some(field!(Interrupt, slots)),
        _ => None,
    }
}

impl From<layout::Rights> for Rights {
    fn from(layout::Rights { read, write, grant, grant_reply }: layout::Rights) -> Self {
        let [read, write, grant, grant_reply] = [read, write, grant, grant_reply].map(|b| b != 0);
        Self { read, write, grant, grant_reply }
    }
}

impl From<Rights> for layout::Rights {
    fn from(Rights { read, write, grant, grant_reply }: Rights) -> Self {
        let [read, write, grant, grant_reply] = [read, write, grant, grant_reply].map(u8::from);
        Self { read, write, grant, grant_reply }
    }
}
