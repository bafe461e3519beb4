//! What both pollers do once a whole request is on chip, or the lease is over.

use dwell_shared::mailbox::Taken;
use dwell_shared::packet::{EXPIRED, EXPIRES, Header, SIDE_BITS};
use dwell_shared::ring::Position;
use dwell_shared::steps::{self, Atom};

use crate::context::on_chip::field;
use crate::context::{CurrentRequest, EndpointRole, LEAVING, MailboxRef, UNPACED};
use crate::hardware;

/// A client, and where its next request starts.
#[derive(Clone, Copy)]
pub struct Caller {
    pub client: u32,
    pub position: Position,
}

impl Caller {
    #[inline(always)]
    pub fn new(endpoint: EndpointRole, client: u32) -> Self {
        Self { client, position: endpoint.request_cursor(client).get() }
    }

    /// What the host is told of a request that has been taken.
    #[inline(always)]
    fn note(self, Header { method, id, .. }: Header) -> u64 {
        bytemuck::cast(Taken { method, reached: self.position.after(0), id })
    }

    /// The header of the client's next request, with [`EXPIRED`] for its method if its time is up. The whole warp calls it, and
    /// `side` gives the side bits of one of the packet's first four words.
    #[inline(always)]
    pub fn check_expiry(self, mailbox: MailboxRef, mut header: Header, side: impl Fn(usize) -> u32) -> Header {
        if header.id & EXPIRES != 0 {
            let now = steps::claim(mailbox.taken(self.client), self.note(header), mailbox.clock());
            let [low, high] = [2, 3].map(|word| u64::from(side(word)));
            if hardware::ballot(now >= high << SIDE_BITS | low) != 0 {
                header.method = EXPIRED;
            }
        }
        header
    }

    /// Tells the host that the client's next request has been taken, and makes it the current one. It fills so many `lines`.
    ///
    /// One lane calls it, or several with the same values. The warp has voted since it last read what this writes.
    #[inline(always)]
    pub fn post(self, endpoint: EndpointRole, mailbox: MailboxRef, header: Header, lines: u32) {
        let Header { method, bytes, id } = header;
        mailbox.taken(self.client).store(self.note(header));
        hardware::taken(self.client << 16 | u32::from(self.position.0));
        endpoint.request().set(CurrentRequest {
            method: method.into(),
            bytes: bytes.into(),
            id,
            client: self.client as u16,
            unused: 0,
        });
        endpoint.request_cursor(self.client).set(Position(self.position.0.wrapping_add(lines as u16)));
    }
}

/// Makes [`LEAVING`] the current request. The next lease polls `client` first.
#[inline(always)]
pub fn post_leaving(endpoint: EndpointRole, client: u32) {
    if hardware::lane() == 0 {
        field!(endpoint.request(), method).set(LEAVING);
        field!(endpoint.request(), client).set(client as u16);
        field!(endpoint.pacer(), misses).set(UNPACED);
        endpoint.left_at().set(hardware::now());
    }
}
