//! Finds CUDA's device runtime, which child grids need and which dwell may not ship.
//!
//! The driver crashes on an archive that is cut short, so each candidate is checked before the driver sees it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use bytemuck::{Pod, Zeroable};
use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection};

const ARCHIVE: &str = "libcudadevrt.a";
const VARIABLE: &str = "DWELL_CUDADEVRT";

/// An archive that is whole.
pub struct DeviceRuntime {
    pub bytes: Vec<u8>,
    /// The version of the PTX in it, which is all that it says of its own.
    ptx: (u16, u16),
}

impl DeviceRuntime {
    fn read(path: &Path) -> Result<Self, String> {
        let bytes = fs::read(path).map_err(|error| format!("cannot be read: {error}"))?;
        let ptx = ptx_version(&bytes).ok_or("is truncated or damaged, or is not CUDA's device runtime")?;
        Ok(Self { bytes, ptx })
    }

    /// The major version of its CUDA. That of 12 has PTX 8.
    fn cuda(&self) -> u32 {
        u32::from(self.ptx.0) + 4
    }
}

/// The start of a fat binary, which holds code for many GPUs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct FatHeader {
    magic: u32,
    version: u16,
    header_bytes: u16,
    body_bytes: u64,
}

/// The start of one piece of code in it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EntryHeader {
    kind: u16,
    version: u16,
    header_bytes: u32,
    body_bytes: u64,
    unused: u64,
    minor: u16,
    major: u16,
    sm: u32,
}

const FAT_MAGIC: u32 = 0xba55_ed50;
const PTX_ENTRY: u16 = 1;

fn header<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Gives `None` unless every member, section and piece of code lies within the archive.
fn ptx_version(archive: &[u8]) -> Option<(u16, u16)> {
    let mut version = None;
    for member in ArchiveFile::parse(archive).ok()?.members() {
        let object = object::File::parse(member.ok()?.data(archive).ok()?).ok()?;
        for section in object.sections() {
            let data = section.data().ok()?;
            if section.name() != Ok("__nv_relfatbin") {
                continue;
            }
            let fat: FatHeader = header(data).filter(|fat: &FatHeader| fat.magic == FAT_MAGIC)?;
            let mut entries = data.get(fat.header_bytes.into()..)?.get(..fat.body_bytes as usize)?;
            while !entries.is_empty() {
                let entry: EntryHeader = header(entries).filter(|entry: &EntryHeader| entry.header_bytes > 0)?;
                if entry.kind == PTX_ENTRY {
                    version = Some((entry.major, entry.minor));
                }
                entries = entries.get(entry.header_bytes as usize..)?.get(entry.body_bytes as usize..)?;
            }
        }
    }
    version
}

/// The files that may be the device runtime, in order.
pub fn candidates() -> Vec<PathBuf> {
    let compilers = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let beside_nvcc =
        compilers.into_iter().filter_map(|bin| Some(bin.join("nvcc").canonicalize().ok()?.parent()?.parent()?.into()));
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    find(env::var_os(VARIABLE), named.chain(beside_nvcc).chain(["/usr/local/cuda", "/usr"].map(PathBuf::from)))
}

fn find(chosen: Option<OsString>, roots: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    if let Some(path) = chosen {
        return vec![path.into()];
    }
    let arch = env::consts::ARCH;
    let folders = ["lib64".into(), "lib".into(), format!("targets/{arch}-linux/lib"), format!("lib/{arch}-linux-gnu")];
    let paths = roots.flat_map(|root| folders.clone().map(|folder| root.join(folder).join(ARCHIVE)));
    let mut found = Vec::new();
    for path in paths.filter_map(|path| path.canonicalize().ok()) {
        if !found.contains(&path) {
            found.push(path);
        }
    }
    found
}

/// Gives what `link` makes of the first candidate that it accepts, or says what is wrong with each. `driver` is the
/// driver's version of CUDA, such as 13000.
pub fn link_first<T>(
    candidates: &[PathBuf],
    driver: u32,
    mut link: impl FnMut(&mut DeviceRuntime) -> Result<T, String>,
) -> Result<T, String> {
    let major = driver / 1000;
    let minor = driver % 1000 / 10;
    let mut faults = String::new();
    for path in candidates {
        let linked = DeviceRuntime::read(path).and_then(|mut runtime| {
            let origin = format!("is from CUDA {}, with PTX {}.{}", runtime.cuda(), runtime.ptx.0, runtime.ptx.1);
            match runtime.cuda() {
                ..12 => Err(format!("{origin}, which is too old")),
                cuda if cuda > major => Err(format!("{origin}, which is newer than the driver")),
                _ => link(&mut runtime).map_err(|why| format!("{origin}, and the driver cannot link it: {why}")),
            }
        });
        match linked {
            Ok(linked) => return Ok(linked),
            Err(fault) => faults += &format!("{} {fault}. ", path.display()),
        }
    }
    Err(format!(
        "its child grids need {ARCHIVE}, from CUDA 12 or later, and no newer than the driver's CUDA {major}.{minor}. \
         {faults}Install such a CUDA toolkit or conda-forge's cuda-cudart-static, and set CUDA_HOME to its folder or \
         {VARIABLE} to the file"
    ))
}

#[cfg(test)]
mod tests {
    use object::write;

    use super::*;

    /// An archive with the structure of the real one.
    fn archive(major: u16, minor: u16) -> Vec<u8> {
        let entry =
            EntryHeader { kind: PTX_ENTRY, header_bytes: 32, body_bytes: 8, major, minor, ..Zeroable::zeroed() };
        let fat = FatHeader { magic: FAT_MAGIC, version: 1, header_bytes: 16, body_bytes: 40 };
        let mut elf =
            write::Object::new(object::BinaryFormat::Elf, object::Architecture::X86_64, object::Endianness::Little);
        let section = elf.add_section(Vec::new(), b"__nv_relfatbin".into(), object::SectionKind::ReadOnlyData);
        elf.append_section_data(section, &[bytemuck::bytes_of(&fat), bytemuck::bytes_of(&entry), &[0; 8]].concat(), 8);
        let member = elf.write().unwrap();
        [format!("!<arch>\n{:48}{:<10}`\n", "runtime.o/", member.len()).into_bytes(), member].concat()
    }

    #[test]
    fn an_archive_that_is_cut_anywhere_is_refused() {
        let whole = archive(8, 4);
        assert_eq!(ptx_version(&whole), Some((8, 4)));
        assert!((0..whole.len()).all(|len| ptx_version(&whole[..len]).is_none()));
    }

    #[test]
    fn the_first_archive_that_links_is_taken_and_each_fault_is_named() {
        let folder = tempfile::TempDir::new().unwrap();
        let cut = archive(8, 0)[..200].to_vec();
        let files = [("cut", cut), ("old", archive(7, 8)), ("new", archive(9, 0)), ("minor", archive(8, 8))];
        let mut paths = Vec::new();
        for (name, bytes) in files.into_iter().chain([("good", archive(8, 4))]) {
            paths.push(folder.path().join(name));
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        let link =
            |runtime: &mut DeviceRuntime| if runtime.ptx > (8, 4) { Err("too new".into()) } else { Ok(runtime.ptx) };
        assert_eq!(link_first(&paths, 12040, link), Ok((8, 4)));
        let message = link_first(&paths[..4], 12040, link).unwrap_err();
        for part in [
            "the driver's CUDA 12.4",
            "cut is truncated",
            "old is from CUDA 11, with PTX 7.8, which is too old",
            "new is from CUDA 13, with PTX 9.0, which is newer",
            "minor is from CUDA 12, with PTX 8.8, and the driver cannot link it: too new",
        ] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn a_missing_archive_names_the_fix() {
        let fail = |candidates: Vec<PathBuf>| link_first(&candidates, 13000, |_| Ok(())).unwrap_err();
        let message = fail(find(None, ["/no/such/folder".into()].into_iter()));
        assert!(message.contains(ARCHIVE) && message.contains("CUDA_HOME") && message.contains(VARIABLE), "{message}");
        assert!(fail(find(Some("/no/such.a".into()), [].into_iter())).contains("/no/such.a cannot be read"));
    }
}
