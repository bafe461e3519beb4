//! Whether a service can go on from a snapshot, and moving the snapshot's arrays to where that service has them.

use std::iter::zip;

use dwell_gpu::__private::POOL_STEP;
use dwell_shared::manifest::MAX_ALIGN;
use dwell_shared::module::Listing;
use dwell_shared::packet::Span;

use super::file::{BlockState, BufferHolder, BufferState, Snapshot, SnapshotBody, refuse};
use crate::service::saved_layout::SavedLayout;
use crate::{Error, Result};

pub const RAW: &str = "a raw kernel has no moment between requests at which its state is whole";
const INCONSISTENT: &str = "it is damaged: its parts do not fit together";

impl Snapshot {
    pub fn workers(&self) -> usize {
        self.body.blocks.len().saturating_sub(1)
    }

    fn refuse(&self, reason: impl ToString) -> Error {
        refuse("restore", &self.path, reason)
    }

    /// Fails unless a service with this manifest has the snapshot's state, and moves the arrays to its pool.
    ///
    /// `spare_on_chip` is what the options grant. It returns what the service is to have: that of the snapshot if they grant
    /// none, and more if the arrays cannot start right at the pool.
    pub fn fit_to(&mut self, listing: &Listing, layout: &SavedLayout, spare_on_chip: usize) -> Result<usize> {
        self.check_state(listing).map_err(|reason| self.refuse(reason))?;
        if !self.is_consistent(listing, layout) {
            return Err(self.refuse(INCONSISTENT));
        }
        if listing.state_fields.is_empty() && listing.saved > 0 && self.body.pool_start as usize != layout.pool_start {
            let reason =
                "it has another layout on chip, and code from dwell's first release does not say where its arrays are";
            return Err(self.refuse(reason));
        }
        let gap = self.move_pool(listing, layout.pool_start).ok_or_else(|| self.refuse(INCONSISTENT))?;
        let spare_on_chip = gap + if spare_on_chip == 0 { self.body.spare_on_chip as usize } else { spare_on_chip };
        let pool_end =
            layout.pool_start + self.body.blocks.iter().map(|block| block.pool.len()).max().unwrap_or_default();
        match pool_end.saturating_sub(listing.on_chip) {
            needed if needed <= spare_on_chip.next_multiple_of(MAX_ALIGN) => Ok(spare_on_chip),
            needed => Err(self.refuse(format!("its arrays need a `spare_on_chip` of {} bytes or more", needed - gap))),
        }
    }

    pub fn check_workers(&self, listing: &Listing, workers: usize) -> Result<()> {
        let (own, name) = (self.workers(), &listing.name);
        let reason = format!(
            "it was taken with {own} workers, and `{name}` would have {workers}; it needs `workers` set to {own}, and a device with room for them"
        );
        if own == workers { Ok(()) } else { Err(self.refuse(reason)) }
    }

    fn check_state(&self, listing: &Listing) -> Result<(), String> {
        let SnapshotBody { service, state, fields, lanes, .. } = &self.body;
        let name = &listing.name;
        let mut pairs = zip(fields, &listing.state_fields);
        let difference = if listing.is_raw() {
            return Err(RAW.into());
        } else if *state != listing.state {
            match pairs.find(|(old, new)| old.declaration != new.declaration) {
                Some((old, new)) => format!("it has `{}` where that has `{}`", old.declaration, new.declaration),
                None => "their fields differ in number, in size or in how they are grouped".into(),
            }
        } else if let Some((field, _)) = pairs.find(|(old, new)| new.conflicts_with(old.fingerprint)) {
            format!("`{}` differs in the names, types or order of what it holds", field.declaration)
        } else if *lanes != listing.lanes {
            format!("it has {lanes} lanes, and that has {}", listing.lanes)
        } else {
            return Ok(());
        };
        Err(format!("its `{service}` has another layout than `{name}`: {difference}"))
    }

    fn is_consistent(&self, listing: &Listing, layout: &SavedLayout) -> bool {
        let SnapshotBody { blocks, buffers, .. } = &self.body;
        let has_holder = |buffer: &BufferState| match buffer.holder {
            BufferHolder::Field { block, offset } => {
                (block as usize) < blocks.len() && offset as usize + size_of::<Span>() <= listing.saved
            }
            BufferHolder::Shared(number) => number as usize * size_of::<Span>() < layout.shared_buffers().len(),
        };
        let is_whole = |buffer: &BufferState| {
            buffer.elements.checked_mul(buffer.element_bytes.into()) == Some(buffer.contents.len() as u64)
        };
        !blocks.is_empty()
            && blocks.iter().all(|block| block.fields.len() == listing.saved)
            && buffers.iter().all(|buffer| has_holder(buffer) && is_whole(buffer))
    }

    /// Has the pools start at `pool_start`, which depends on a service's methods and flows. Returns the bytes that are left
    /// unused before their first arrays.
    fn move_pool(&mut self, listing: &Listing, pool_start: usize) -> Option<usize> {
        let old_start = std::mem::replace(&mut self.body.pool_start, pool_start as u32);
        let gap = old_start.wrapping_sub(pool_start as u32) as usize % POOL_STEP;
        let distance = ((pool_start + gap) as u32).wrapping_sub(old_start);
        let places =
            Vec::from_iter(listing.state_fields.iter().filter(|field| field.has_offset).map(|field| field.place));
        for block in &mut self.body.blocks {
            block.add_to_offsets(old_start, distance, &places)?;
            block.pool.splice(..0, vec![0; gap]);
        }
        Some(gap)
    }
}

impl BlockState {
    /// Adds to each offset on chip: those at `places` in the fields, and those that link the free stretches.
    fn add_to_offsets(&mut self, pool_start: u32, distance: u32, places: &[usize]) -> Option<()> {
        let moved = |offset: u32| if offset == 0 { 0 } else { offset.wrapping_add(distance) };
        let move_at = |bytes: &mut [u8], place: usize| {
            let word = bytes.get_mut(place..)?.first_chunk_mut()?;
            let old = u32::from_le_bytes(*word);
            *word = moved(old).to_le_bytes();
            Some(old)
        };
        places.iter().try_for_each(|&place| move_at(&mut self.fields, place).map(drop))?;
        let mut stretch = self.first_free;
        self.first_free = moved(stretch);
        while stretch != 0 {
            let next = move_at(&mut self.pool, stretch.checked_sub(pool_start)? as usize)?;
            // The list ends at a stretch that is out of order, as it does on the device.
            stretch = if next > stretch { next } else { 0 };
        }
        Some(())
    }
}
