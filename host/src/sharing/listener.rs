//! Claiming a path for a shared service, and accepting attachers there.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::net;

use super::socket::{self, Received, Socket};
use crate::fork::UninheritedFd;
use crate::service::SocketFile;
use crate::wait::Waiter;

/// How many attachers can be waiting to be accepted.
const BACKLOG: i32 = 128;
/// How long a socket that is open and silent gets to close. A dying process closes its files one by one, so its attachers can
/// learn of its death, and start the next owner, while it still listens.
const DYING_PATIENCE: Duration = Duration::from_secs(2);

pub struct Listener(Socket);

impl Listener {
    /// Listens at an absolute path, where there must be nothing or a stale socket. Only this user can connect.
    pub fn bind(path: &Path, timeout: Duration) -> io::Result<(Self, SocketFile)> {
        let address = socket::address(path)?;
        // Without the lock, each of two new owners could take the other's socket for a stale one.
        let folder = File::open(path.parent().ok_or(ErrorKind::IsADirectory)?)?;
        let _lock = FolderLock::take(&folder, timeout)?;
        remove_stale_socket(path)?;
        let socket = Socket::new()?;
        net::bind(&socket.0, &address)?;
        let file = SocketFile::own(path)?;
        // Nobody can connect before `listen`.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        net::listen(&socket.0, BACKLOG)?;
        Ok((Self(socket), file))
    }

    /// The next process of this user's that connects, if one does within this time.
    pub fn accept(&self, patience: Duration) -> io::Result<Option<Socket>> {
        self.0.await_input(patience);
        match UninheritedFd::open(|| net::accept_with(&self.0.0, Socket::FLAGS)).map(Socket) {
            // The file's mode does not keep the superuser out.
            Ok(socket) => Ok(socket.is_to_same_user()?.then_some(socket)),
            Err(rustix::io::Errno::AGAIN) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

fn remove_stale_socket(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Ok(file) if !file.file_type().is_socket() => {
            return Err(io::Error::other("something other than a socket is there"));
        }
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    let waiter = Waiter::new(DYING_PATIENCE);
    loop {
        let has_greeted = match Socket::connect(path) {
            Ok(socket) => matches!(socket.receive(DYING_PATIENCE), Received::Message(_)),
            Err(error) => match error.kind() {
                ErrorKind::ConnectionRefused => return fs::remove_file(path),
                // Its service has just ended.
                ErrorKind::NotFound => return Ok(()),
                ErrorKind::WouldBlock => false,
                _ => return Err(error),
            },
        };
        if has_greeted || waiter.pause(String::new).is_err() {
            return Err(io::Error::other("another service is shared there; stop that, or choose another path"));
        }
    }
}

struct FolderLock<'a>(&'a File);

impl<'a> FolderLock<'a> {
    fn take(folder: &'a File, timeout: Duration) -> io::Result<Self> {
        let waiter = Waiter::new(timeout);
        loop {
            match folder.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    waiter.pause(|| "the wait for the lock on its folder".into()).map_err(io::Error::other)?;
                }
                locked => return Ok(locked.map(|()| Self(folder))?),
            }
        }
    }
}

/// Closing the file would not do, since a forked child may have a copy.
impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
