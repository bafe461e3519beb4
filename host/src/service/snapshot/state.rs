//! Taking the service's own part out of the state that its blocks have saved, and putting it back.
//!
//! Both are the host's work alone, on what a hand-off leaves in device memory. So they work for code from any release.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use dwell_gpu::__private::PoolMarks;
use dwell_shared::manifest::MAX_ALIGN;
use dwell_shared::packet::Span;

use super::file::{BlockState, BufferHolder, BufferState, FieldDescription, Snapshot, SnapshotBody, refuse};
use super::suiting::RAW;
use crate::backend::MemorySpace;
use crate::driver::{DRIVER_TIMEOUT, DeviceRef};
use crate::endpoint::KeptBuffer;
use crate::memory::{Memory, copy};
use crate::service::freeze::FrozenService;
use crate::service::started::StartedService;
use crate::{Error, Result};

const SPAN: usize = size_of::<Span>();

const _: () = assert!(SPAN == MAX_ALIGN, "each field starts at a multiple of a span's size");

/// What a holder has for a buffer. A `Kept` counts elements, and the table of shared buffers counts bytes.
fn handle(holder: BufferHolder, buffer: &KeptBuffer) -> [u8; SPAN] {
    let unit = if let BufferHolder::Shared(_) = holder { buffer.element_bytes as u64 } else { 1 };
    let span = buffer.memory.span();
    bytemuck::cast(Span { len: span.len * unit, ..span })
}

impl Snapshot {
    /// Waits for the running flows and the running handler, and copies the state. The service goes on once that is in memory.
    pub fn take(service: &StartedService, path: &Path, timeout: Duration) -> Result<Self> {
        let listing = &service.description.latest_listing();
        if listing.is_raw() {
            return Err(refuse("save", path, RAW));
        }
        let layout = &service.layout;
        // A future belongs to one build and one client, so no flow can be part of a snapshot.
        let _barrier = service.drain_flows("taking a snapshot of", timeout)?;
        let frozen = FrozenService::new(service, "taking a snapshot of", timeout)?;
        let block_state = |saved: &[u8]| {
            let marks = PoolMarks::read(saved);
            BlockState {
                pool: saved[layout.pool_start..marks.used as usize].to_vec(),
                first_free: marks.first_free,
                fields: saved[layout.on_chip..][..listing.saved].to_vec(),
            }
        };
        let mut blocks = Vec::from_iter(frozen.read(0..layout.state_bytes())?.chunks(layout.stride).map(block_state));
        let buffers = take_buffers(service, &mut blocks, &mut frozen.read(layout.shared_buffers())?)?;
        let fields = listing.state_fields.iter();
        let fields = fields
            .map(|field| FieldDescription { declaration: field.declaration.clone(), fingerprint: field.fingerprint });
        let body = SnapshotBody {
            service: listing.name.clone(),
            state: listing.state,
            fields: fields.collect(),
            lanes: listing.lanes,
            spare_on_chip: service.description.latest_options().spare_on_chip as u32,
            pool_start: layout.pool_start as u32,
            blocks,
            buffers,
        };
        Ok(Self { path: path.into(), body })
    }

    /// Replaces the state of a service that it has been [fitted to](Self::fit_to), and that has no client yet.
    pub fn restore(self, service: &StartedService, timeout: Duration) -> Result<()> {
        let SnapshotBody { mut blocks, buffers, .. } = self.body;
        let layout = &service.layout;
        let mut table = vec![0; layout.shared_buffers().len()];
        for saved in buffers {
            let buffer = allocate(&service.device, &saved)?;
            let place = match saved.holder {
                BufferHolder::Field { block, offset } => &mut blocks[block as usize].fields[offset as usize..],
                BufferHolder::Shared(number) => &mut table[number as usize * SPAN..],
            };
            place[..SPAN].copy_from_slice(&handle(saved.holder, &buffer));
            service.endpoint.kept().add(vec![buffer]);
        }

        let frozen = FrozenService::new(service, "restoring", timeout)?;
        let mut state = frozen.read(0..layout.state_bytes())?;
        for (saved, block) in state.chunks_mut(layout.stride).zip(blocks) {
            PoolMarks { used: (layout.pool_start + block.pool.len()) as u32, first_free: block.first_free }
                .write(saved);
            saved[layout.pool_start..][..block.pool.len()].copy_from_slice(&block.pool);
            saved[layout.on_chip..][..block.fields.len()].copy_from_slice(&block.fields);
        }
        // SAFETY: the runtime's part is as the service left it. The rest is what a service of this layout saved, with the
        // buffers that this one now keeps. A failure here fails the start.
        unsafe {
            frozen.write(0, state)?;
            frozen.write(layout.shared_buffers().start, table)
        }
    }
}

/// Copies each buffer that a frozen service holds, and puts zeros in the place of its handle.
///
/// The host knows every buffer that it has given, so a handle is found by its value: the address and the length of one of those.
/// A buffer that the service has dropped or returned has none.
fn take_buffers(service: &StartedService, blocks: &mut [BlockState], table: &mut [u8]) -> Result<Vec<BufferState>> {
    let given = service.endpoint.kept().all();
    let mut by_address = HashMap::<u64, Vec<&KeptBuffer>>::new();
    given.iter().for_each(|buffer| by_address.entry(buffer.memory.span().address).or_default().push(buffer));

    let in_fields = (0..).zip(blocks).flat_map(|(block, state)| {
        let places = (0..).step_by(SPAN).zip(state.fields.as_chunks_mut::<SPAN>().0);
        places.map(move |(offset, place)| (BufferHolder::Field { block, offset }, place))
    });
    let in_table = (0..).map(BufferHolder::Shared).zip(table.as_chunks_mut::<SPAN>().0);
    let mut buffers = Vec::new();
    for (holder, place) in in_fields.chain(in_table) {
        let mut candidates = by_address.get(&bytemuck::cast::<_, Span>(*place).address).into_iter().flatten();
        let Some(buffer) = candidates.find(|buffer| handle(holder, buffer) == *place) else { continue };
        let KeptBuffer { memory, element_bytes } = buffer;
        let elements = memory.span().len;
        let bytes = elements as usize * element_bytes;
        let mut contents = bytemuck::try_zeroed_vec(bytes).map_err(|()| Error::OutOfMemory { bytes: bytes as u128 })?;
        // SAFETY: the buffer has that many bytes, and the service, which has it to itself, is off the device.
        unsafe { copy::read(memory, &mut contents) }?;
        buffers.push(BufferState {
            holder,
            element_bytes: *element_bytes as u32,
            elements,
            is_mapped: memory.is_mapped(),
            contents,
        });
        place.fill(0);
    }
    Ok(buffers)
}

fn allocate(device: &DeviceRef, saved: &BufferState) -> Result<KeptBuffer> {
    let space = if saved.is_mapped { MemorySpace::Pinned } else { MemorySpace::Device };
    let element_bytes = saved.element_bytes as usize;
    let memory = Memory::zeroed(device, space, saved.elements as usize, element_bytes, DRIVER_TIMEOUT)?;
    // SAFETY: the memory is new, and as long as the contents.
    unsafe { copy::write(&memory, &saved.contents) }?;
    Ok(KeptBuffer { memory, element_bytes })
}
