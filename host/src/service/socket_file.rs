//! The file by which other processes find a shared service.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::fork::Generation;

/// Removes a socket's file when it is dropped, unless something else has taken its place.
pub struct SocketFile {
    path: PathBuf,
    inode: (u64, u64),
    generation: Generation,
}

fn inode(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

impl SocketFile {
    /// Takes charge of the socket that has just been bound at this absolute path.
    pub fn own(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), inode: inode(path)?, generation: Generation::current() })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if !self.generation.is_past() && inode(&self.path).is_ok_and(|inode| inode == self.inode) {
            // A socket that stays is a stale one, which the next owner replaces.
            let _ = fs::remove_file(&self.path);
        }
    }
}
