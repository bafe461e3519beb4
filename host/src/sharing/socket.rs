//! A connection between two processes of one user, which carries whole messages and files.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fork::UninheritedFd;

/// More than any message takes.
const LONGEST_MESSAGE: usize = 4096;

/// No operation on it blocks, but for [`await_input`](Self::await_input).
pub struct Socket(pub UninheritedFd);

/// What a look at a socket has found.
pub enum Received {
    Nothing,
    Message(Envelope),
    /// The other side has closed its end, or has died.
    End,
}

pub struct Envelope {
    bytes: Vec<u8>,
    pub file: Option<File>,
}

impl Envelope {
    /// Reads a `T` from the message's start.
    pub fn open<T: DeserializeOwned>(&self) -> io::Result<T> {
        postcard::from_bytes(&self.bytes).map_err(io::Error::other)
    }
}

pub fn address(path: &Path) -> io::Result<SocketAddrUnix> {
    SocketAddrUnix::new(path).map_err(|error| match error {
        Errno::NAMETOOLONG => io::Error::other("the path of a socket can have 108 bytes at most"),
        other => other.into(),
    })
}

impl Socket {
    pub const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

    pub fn new() -> io::Result<Self> {
        Ok(Self(UninheritedFd::open(|| {
            net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, Self::FLAGS, None)
        })?))
    }

    /// It fails with `WouldBlock` while too many others are waiting to be accepted.
    pub fn connect(path: &Path) -> io::Result<Self> {
        let socket = Self::new()?;
        net::connect(&socket.0, &address(path)?)?;
        Ok(socket)
    }

    /// Whether the process at the other end is this user's.
    pub fn is_to_same_user(&self) -> io::Result<bool> {
        Ok(net::sockopt::socket_peercred(&self.0)?.uid == rustix::process::geteuid())
    }

    /// It fails with `WouldBlock` if the other side has left too many messages unread.
    pub fn send(&self, message: &impl Serialize, file: Option<&File>) -> io::Result<()> {
        let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let files = file.map(AsFd::as_fd);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if files.is_some() {
            control.push(SendAncillaryMessage::ScmRights(files.as_slice()));
        }
        retry_on_intr(|| net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Waits, for this long at most, until there is a message, a connection or an end.
    pub fn await_input(&self, patience: Duration) {
        // A signal ends the wait early, and every caller looks again.
        let _ =
            rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Timespec::try_from(patience).ok().as_ref());
    }

    /// Waits for the next message, for this long at most.
    pub fn receive(&self, patience: Duration) -> Received {
        self.await_input(patience);
        let mut bytes = [0; LONGEST_MESSAGE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        match net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC) {
            // No message is empty.
            Ok(message) if message.bytes == 0 => Received::End,
            Ok(message) => {
                let file = control.drain().find_map(|part| match part {
                    RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
                    _ => None,
                });
                Received::Message(Envelope { bytes: bytes[..message.bytes].to_vec(), file })
            }
            // A reset says that the other side has left messages unread. Its own last ones follow, and then the end.
            Err(Errno::AGAIN | Errno::INTR | Errno::NOMEM | Errno::CONNRESET) => Received::Nothing,
            Err(_) => Received::End,
        }
    }

    /// Tells the other side that this one has ended, and goes on receiving.
    pub fn close_for_sending(&self) {
        // It fails only if the other side has gone.
        let _ = net::shutdown(&self.0, net::Shutdown::Write);
    }
}
