//! A snapshot's file, in format 1.
//!
//! | Bytes | What |
//! |---|---|
//! | 8 | `DWELLSNP` |
//! | 4 | The format's number, little-endian as all here are |
//! | 4 | The CRC-32 of the body |
//! | 8 | The length of the body |
//! | | The body: a [`SnapshotBody`] in [postcard's encoding](https://postcard.jamesmunns.com/wire-format) |
//!
//! Files of a released format must always open. So any change to these types is a new format, and the old ones stay to be read.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"DWELLSNP";
const FORMAT: u32 = 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SnapshotHeader {
    magic: [u8; 8],
    format: u32,
    checksum: u32,
    body_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct SnapshotBody {
    /// The name of the service's type, for messages.
    pub service: String,
    /// The manifest's hash of the state's layout.
    pub state: u64,
    /// Those of the manifest's `field` lines.
    pub fields: Vec<FieldDescription>,
    pub lanes: u32,
    /// The option that the service was started with.
    pub spare_on_chip: u32,
    /// Where a block's arrays start on chip. Its fields name them by such offsets.
    pub pool_start: u32,
    /// The supervisor's, and then each worker's.
    pub blocks: Vec<BlockState>,
    pub buffers: Vec<BufferState>,
}

#[derive(Serialize, Deserialize)]
pub struct FieldDescription {
    pub declaration: String,
    pub fingerprint: u64,
}

#[derive(Serialize, Deserialize)]
pub struct BlockState {
    /// On-chip memory, from `pool_start` to the end of the last array.
    #[serde(with = "serde_bytes")]
    pub pool: Vec<u8>,
    /// The offset of the pool's first free stretch, or 0.
    pub first_free: u32,
    /// The fields and per-lane values as a hand-off saves them, with zeros for each buffer.
    #[serde(with = "serde_bytes")]
    pub fields: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct BufferState {
    pub holder: BufferHolder,
    pub element_bytes: u32,
    pub elements: u64,
    pub is_mapped: bool,
    #[serde(with = "serde_bytes")]
    pub contents: Vec<u8>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum BufferHolder {
    /// The `Kept` at this offset in a block's fields.
    Field { block: u32, offset: u32 },
    /// The `SharedBuffer` with this number.
    Shared(u32),
}

/// A snapshot in memory, and the file that it belongs to.
pub struct Snapshot {
    pub(super) path: PathBuf,
    pub(super) body: SnapshotBody,
}

pub(super) fn refuse(what: &'static str, path: &Path, reason: impl ToString) -> Error {
    Error::Snapshot { what, path: path.into(), reason: reason.to_string() }
}

impl Snapshot {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|error| refuse("restore", path, error))?;
        let body = decode(&bytes).map_err(|reason| refuse("restore", path, reason))?;
        Ok(Self { path: path.into(), body })
    }

    /// Replaces the file in one step, once all of the new one is on disk.
    pub fn write(&self) -> Result<()> {
        self.try_write().map_err(|error| refuse("save", &self.path, error))
    }

    fn try_write(&self) -> io::Result<()> {
        // The renaming would replace a link or a device, where a write goes through it.
        let path = self.path.canonicalize().or_else(|_| std::path::absolute(&self.path))?;
        if path.exists() && !path.is_file() {
            return Err(io::Error::other("something other than a file is there"));
        }
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
        let body = postcard::to_stdvec(&self.body).map_err(io::Error::other)?;
        let header = SnapshotHeader {
            magic: MAGIC,
            format: FORMAT,
            checksum: crc32fast::hash(&body),
            body_bytes: body.len() as u64,
        };
        let mut file =
            tempfile::Builder::new().prefix(&format!(".{}.", name.display())).suffix(".part").tempfile_in(folder)?;
        file.write_all(bytemuck::bytes_of(&header))?;
        file.write_all(&body)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(folder)?.sync_all()
    }
}

fn decode(bytes: &[u8]) -> Result<SnapshotBody, String> {
    if !bytes.iter().zip(MAGIC).all(|(&byte, magic)| byte == magic) {
        return Err("it is not a snapshot".into());
    }
    let Some((header, body)) = bytes.split_at_checked(size_of::<SnapshotHeader>()) else {
        return Err(format!("it is truncated: its {} bytes do not even hold a header", bytes.len()));
    };
    let header: SnapshotHeader = bytemuck::pod_read_unaligned(header);
    if header.format != FORMAT {
        return Err(format!("it has format {}, and this dwell reads format {FORMAT}", header.format));
    }
    let missing = header.body_bytes.saturating_sub(body.len() as u64);
    match crc32fast::hash(body) == header.checksum {
        false if missing > 0 => {
            Err(format!("it is truncated: it has {} bytes, and {missing} more are missing", bytes.len()))
        }
        true if header.body_bytes == body.len() as u64 => {
            postcard::from_bytes(body).map_err(|error| format!("it is damaged: {error}"))
        }
        _ => Err("it is damaged: its checksum or its length is wrong".into()),
    }
}
