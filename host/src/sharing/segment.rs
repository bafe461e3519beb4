//! The segment: the memory that the owner of a service and all its attachers map.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;

use dwell_shared::mailbox::ServiceMailbox;
use dwell_shared::module::Listing;

use crate::endpoint::{Counters, CountersRef};
use crate::mailbox::MailboxView;
use crate::memory::memory_file;

/// The manifest's text follows it, and then at least one zero.
#[repr(C)]
struct SegmentLayout {
    mailbox: ServiceMailbox,
    counters: Counters,
}

/// Makes the segment of a new service.
pub fn create(listing: &Listing) -> io::Result<File> {
    let file = memory_file(size_of::<SegmentLayout>() + listing.text.len() + 1)?;
    file.write_all_at(listing.text.as_bytes(), size_of::<SegmentLayout>() as u64)?;
    Ok(file)
}

/// Reads the manifest, and so finds the file long enough for the rest.
pub fn listing(segment: &File) -> io::Result<Listing> {
    let mut text = vec![0; (segment.metadata()?.len() as usize).saturating_sub(size_of::<SegmentLayout>())];
    segment.read_exact_at(&mut text, size_of::<SegmentLayout>() as u64)?;
    Listing::parse(String::from_utf8_lossy(&text).trim_end_matches('\0')).map_err(io::Error::other)
}

/// The mailbox and the counters in a segment.
///
/// # Safety
///
/// The segment must be mapped at `start` while `owner` lives.
pub unsafe fn parts(start: u64, owner: Arc<dyn Send + Sync>) -> (MailboxView, CountersRef) {
    let segment = start as *mut SegmentLayout;
    // SAFETY: both lie within the mapping, which starts at a page. They began as zeros, and are used as nothing else.
    unsafe {
        let mailbox = MailboxView::new(NonNull::new_unchecked(&raw mut (*segment).mailbox), owner.clone());
        (mailbox, CountersRef::new(NonNull::new_unchecked(&raw mut (*segment).counters), owner))
    }
}
