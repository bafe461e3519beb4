//! The module file: a crate's services as PTX, with their manifests. `docs/modules.md` gives the format.

mod listing;
pub mod ptx;

use alloc::string::{String, ToString};
use alloc::vec::Vec;

pub use listing::Listing;

use self::ptx::Ptx;

/// The version of the format that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

const MAGIC: &[u8; 8] = b"DWELLMOD";
const HEADER_BYTES: usize = 24;
const MANIFEST: u32 = 1;
const PTX: u32 = 2;

/// A module file's contents.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModuleFile {
    /// One for each service.
    pub services: Vec<Listing>,
    /// The same code for each target.
    pub images: Vec<Image>,
}

/// PTX for one target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The oldest compute capability that runs it, such as 70.
    pub sm: u32,
    /// The PTX.
    pub ptx: String,
}

impl Image {
    /// The text of each byte array whose name has `symbol`, or `None` for one that is not text.
    pub fn texts(&self, symbol: &str) -> impl Iterator<Item = Option<String>> {
        let is_named = move |line: &&str| line.split_once(".b8 ").is_some_and(|(_, name)| name.contains(symbol));
        self.ptx.lines().filter(is_named).map(|line| {
            let numbers = line.split(['{', '}']).nth(1)?.split(',');
            String::from_utf8(numbers.map(|number| number.trim().parse().ok()).collect::<Option<_>>()?).ok()
        })
    }
}

/// Why bytes are not a module file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum FormatError {
    #[error("it is not a dwell module file, PTX or a cubin")]
    NotAModule,
    #[error("it is truncated: {found} bytes of at least {expected}")]
    Truncated { found: u64, expected: u64 },
    #[error("it has the newer format {0}, and this dwell reads up to {FORMAT_VERSION}; update dwell")]
    Newer(u32),
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
}

impl ModuleFile {
    /// The file's bytes.
    pub fn encode(&self) -> Vec<u8> {
        let manifests = self.services.iter().map(|service| (MANIFEST, 0, &service.text));
        let images = self.images.iter().map(|image| (PTX, image.sm, &image.ptx));
        let mut body = Vec::new();
        for (kind, detail, text) in manifests.chain(images) {
            body.extend(kind.to_le_bytes());
            body.extend(detail.to_le_bytes());
            body.extend((text.len() as u64).to_le_bytes());
            body.extend(text.as_bytes());
        }
        let checksum = crc32fast::hash(&body);
        let len = body.len() as u64;
        [&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &checksum.to_le_bytes(), &len.to_le_bytes(), &body].concat()
    }

    /// The newest PTX that a GPU of this compute capability runs.
    pub fn image(&self, sm: u32) -> Option<&Image> {
        self.images.iter().filter(|image| image.sm <= sm).max_by_key(|image| image.sm)
    }

    /// For each service in turn, a file with that service and the code that it can reach. A kernel that is no
    /// service's stays in each, since the host can launch it from any of them.
    pub fn split(&self) -> impl Iterator<Item = Self> {
        let images = Vec::from_iter(self.images.iter().map(|image| (image.sm, Ptx::parse(&image.ptx))));
        let of_services = Vec::from_iter(self.services.iter().flat_map(Listing::symbols));
        self.services.iter().map(move |service| {
            let own = service.symbols();
            let cut = |(sm, ptx): &(u32, Ptx)| {
                let plain = ptx.functions().filter(|item| item.is_kernel() && !of_services.contains(&item.name));
                let roots = own.iter().chain(plain.map(|kernel| &kernel.name));
                Image { sm: *sm, ptx: ptx.pruned(roots.map(String::as_str)).to_string() }
            };
            Self { services: alloc::vec![service.clone()], images: images.iter().map(cut).collect() }
        })
    }

    /// Reads a file's bytes.
    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let truncated = |expected| FormatError::Truncated { found: bytes.len() as u64, expected };
        if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
            return Err(FormatError::NotAModule);
        }
        let mut rest = bytes.get(MAGIC.len()..).unwrap_or_default();
        let (version, checksum, len) = take_header(&mut rest).ok_or(truncated(HEADER_BYTES as u64))?;
        match version {
            0 => return Err(FormatError::Damaged("its format version is 0")),
            1..=FORMAT_VERSION => {}
            _ => return Err(FormatError::Newer(version)),
        }
        if (rest.len() as u64) < len {
            return Err(truncated(len.saturating_add(HEADER_BYTES as u64)));
        }
        if rest.len() as u64 > len {
            return Err(FormatError::Damaged("bytes follow its end"));
        }
        if crc32fast::hash(rest) != checksum {
            return Err(FormatError::Damaged("its checksum does not match"));
        }

        let mut file = Self::default();
        while !rest.is_empty() {
            let cut = FormatError::Damaged("a section runs past the end");
            let (kind, detail, len) = take_header(&mut rest).ok_or(cut.clone())?;
            let section = rest.split_off(..len as usize).ok_or(cut)?;
            let text = str::from_utf8(section).map_err(|_| FormatError::Damaged("a section is not UTF-8"))?;
            match kind {
                MANIFEST => file.services.push(Listing::parse(text)?),
                PTX => file.images.push(Image { sm: detail, ptx: text.into() }),
                _ => return Err(FormatError::Damaged("a section has an unknown kind")),
            }
        }
        Ok(file)
    }
}

/// The file's header and each section's share a shape: two 32-bit numbers and a length.
fn take_header(bytes: &mut &[u8]) -> Option<(u32, u32, u64)> {
    let header = u128::from_le_bytes(*bytes.split_off(..16)?.first_chunk()?);
    Some((header as u32, (header >> 32) as u32, (header >> 64) as u64))
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;
    use crate::interface::Interface;
    use crate::manifest::{Concurrency, Field, Kind, Manifest, Method};

    const SAMPLE: Manifest = Manifest {
        name: "Scores",
        entry: "dwell_hello_Scores",
        lanes: 128,
        on_chip: 4608,
        saved: 320,
        state: 9,
        methods: &[Method {
            name: "scale",
            arguments: &[Field::of::<f32>("by", "f32", Kind::Value), Field::of::<u8>("rows", "u8", Kind::Read)],
            reply: Field::of::<[f32; 2]>("", "[f32;2]", Kind::Value),
            error: None,
            per_lane: false,
            is_flow: false,
        }],
        extras: &[],
        concurrency: Concurrency { flows: 0, workers: 0, grid_lanes: 0 },
        children: &[],
        interface: Interface::EMPTY,
    };

    #[test]
    fn the_larger_block_of_a_service_decides_its_registers() {
        for (lanes, grid_lanes, registers) in [(32, 0, 255), (288, 0, 168), (768, 64, 80), (64, 1024, 64)] {
            let manifest = Manifest { lanes, concurrency: Concurrency { flows: 1, workers: 0, grid_lanes }, ..SAMPLE };
            assert_eq!(Listing::of(&manifest).max_registers(), registers);
        }
    }

    fn sample() -> ModuleFile {
        ModuleFile {
            services: vec![Listing::of(&SAMPLE)],
            images: vec![Image { sm: 70, ptx: ".version 6.0\n".into() }],
        }
    }

    #[test]
    fn a_stored_format_1_file_opens_whole_with_the_same_layout_hash() {
        assert_eq!(ModuleFile::decode(include_bytes!("format-1.dwell")), Ok(sample()));
    }

    #[test]
    fn methods_read_back_from_their_text() {
        const FLOW: Method =
            Method { error: Some(Field::of::<u16>("", "Flaw", Kind::Value)), is_flow: true, ..SAMPLE.methods[0] };
        let listing = alloc::boxed::Box::leak(
            Listing::of(&Manifest { methods: const { &[SAMPLE.methods[0], FLOW] }, ..SAMPLE }).into(),
        );
        let listing: &'static Listing = listing;
        assert_eq!(&Listing::of(&Manifest { methods: listing.methods(), ..SAMPLE }), listing);
    }

    #[test]
    fn each_service_gets_its_own_kernel_manifest_and_callees_and_every_plain_kernel() {
        let [a, ab] = ["a", "ab"].map(|entry| Listing::of(&Manifest { entry, ..SAMPLE }));
        let file = |services, ptx: &[&str]| ModuleFile {
            services,
            images: vec![Image { sm: 70, ptx: Ptx::parse(&ptx.concat()).to_string() }],
        };
        let of_a = ".global .b8 manifest_of_a[1]; .func f() { ret; } .visible .entry a() { call f; }";
        let of_ab = ".global .b8 manifest_of_ab[1]; .visible .entry ab() { ret; }";
        let plain = ".visible .entry plain() { ret; }";
        let both = file(vec![a.clone(), ab.clone()], &[of_a, of_ab, plain]);
        assert_eq!(Vec::from_iter(both.split()), [file(vec![a], &[of_a, plain]), file(vec![ab], &[of_ab, plain])]);
    }

    #[test]
    fn every_prefix_is_reported_as_truncated() {
        let bytes = sample().encode();
        assert_eq!(ModuleFile::decode(&bytes), Ok(sample()));
        for len in 0..bytes.len() {
            assert!(matches!(ModuleFile::decode(&bytes[..len]), Err(FormatError::Truncated { .. })), "{len}");
        }
    }

    #[test]
    fn every_flipped_bit_is_refused() {
        for bit in 0..sample().encode().len() * 8 {
            let mut bytes = sample().encode();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(ModuleFile::decode(&bytes).is_err(), "{bit}");
        }
    }

    #[test]
    fn a_newer_format_and_a_foreign_file_are_named() {
        let mut bytes = sample().encode();
        bytes[8] = 2;
        assert_eq!(ModuleFile::decode(&bytes), Err(FormatError::Newer(2)));
        assert_eq!(ModuleFile::decode(b"\x7fELF"), Err(FormatError::NotAModule));
    }
}
