//! Stored modules have these numbers compiled in. To change one, add a wire version and go on speaking this one.

use core::mem::offset_of;

use dwell_shared::control_block::{ControlBlock, ControlFlags};
use dwell_shared::mailbox::{Activity, Fault, LeaseParams, RingPair, ServiceMailbox, Signals, Status};

/// The offsets of a type's fields, and then its size.
macro_rules! layout {
    ($type:ty: $($field:ident)*) => {
        [$(offset_of!($type, $field),)* size_of::<$type>()]
    };
}

#[test]
fn what_host_and_device_share_keeps_the_layout_of_version_1() {
    assert_eq!(
        layout!(ServiceMailbox: signals status activity fault events rings journals times),
        [0, 128, 256, 1152, 1664, 132736, 1181312, 1681024, 1697408]
    );
    assert_eq!(
        layout!(Signals: doorbells command events_taken events_patience clock lines_taken queued),
        [0, 64, 72, 80, 88, 96, 112, 128]
    );
    assert_eq!(layout!(Status: entered left pause events_lost events_wait lines_lost), [0, 8, 16, 24, 32, 40, 128]);
    assert_eq!(layout!(Activity: taken flows client), [0, 512, 768, 896]);
    assert_eq!(layout!(Fault: raised method block lane line file message), [0, 8, 12, 16, 20, 24, 256, 512]);
    assert_eq!(layout!(RingPair: requests replies), [0, 8192, 16384]);
    assert_eq!(
        layout!(LeaseParams: mailbox saved number length on_chip workers stride control_block watch),
        [0, 8, 16, 24, 32, 40, 48, 56, 64, 72]
    );
    // The control block can grow at its end, since the host sizes it.
    assert_eq!(
        layout!(ControlBlock: flags waiting slices results tagged_results)[..5],
        [0, 8576, 41344, 106880, 631168]
    );
    assert_eq!(
        layout!(ControlFlags: tasks completions leave faulted log proposal tally),
        [0, 8192, 8448, 8456, 8464, 8488, 8496, 8576]
    );
}
