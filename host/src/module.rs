//! Device code as data: reading it, and finding a service in it.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::iter::zip;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use dwell_gpu::__private::{LINKED_SERVICES, Linked};
use dwell_gpu::Service;
use dwell_shared::WIRE_VERSION;
use dwell_shared::module::{FormatError, Listing, ModuleFile};
use object::read::elf::FileHeader;
use object::{LittleEndian, elf};
use parking_lot::Mutex;

use crate::{Error, Result};

/// Device code: a module file from `dwell-builder`, or plain PTX or a cubin from nvcc.
///
/// A module is code, like a shared library. Its checksum detects damage, not malice, so load only
/// what you would run. Clones share the work of compiling it.
#[derive(Clone)]
pub struct Module {
    /// What messages call it.
    origin: String,
    pub(crate) code: Arc<ModuleCode>,
    /// The service that [`Module::of`] or a library singled out.
    chosen: Option<Arc<LinkedService>>,
}

/// A service that is compiled into this program, or into a library that it has loaded.
struct LinkedService {
    code: Linked,
    listing: Listing,
}

#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the simulator runs no PTX"))]
pub(crate) struct ModuleCode {
    pub content: Content,
    /// What the back end has made of it, for each compute capability and kernel that has needed that. Plain PTX is
    /// compiled whole, under an empty name.
    pub compiled: Mutex<HashMap<(u32, String), Arc<dyn Any + Send + Sync>>>,
}

#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the simulator runs no PTX"))]
pub(crate) enum Content {
    Services(ModuleFile),
    Ptx(String),
    Cubin(Arc<[u8]>),
}

impl Module {
    /// Reads a file.
    ///
    /// ```no_run
    /// let module = dwell::Module::read("target/dwell/scores.dwell")?;
    /// let options = dwell::Options::new().module(module);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Module`] if the file cannot be read, is truncated or damaged, has a newer format, or is not device code.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let origin = format!("module {}", path.as_ref().display());
        match std::fs::read(path) {
            Ok(bytes) => Self::parse(origin, &bytes),
            Err(error) => Err(Error::Module { module: origin, reason: error.to_string() }),
        }
    }

    /// Reads a file's bytes.
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::parse("the module".into(), bytes)
    }

    /// The code of a service that is compiled into this program.
    #[expect(clippy::missing_panics_doc, reason = "the build has checked the embedded module")]
    pub fn of<S: Service>() -> Self {
        static EMBEDDED: LazyLock<Mutex<HashMap<TypeId, Module>>> = LazyLock::new(Mutex::default);
        let read = || {
            let origin = format!("the embedded module of `{}`", S::MANIFEST.name);
            let module = Self::of_linked(&origin, S::MODULE.unwrap_or_default(), Linked::of::<S>());
            module.expect("dwell-builder writes what dwell reads")
        };
        EMBEDDED.lock().entry(TypeId::of::<S>()).or_insert_with(read).clone()
    }

    /// The code of a service that is in this process. `file` is its module file, or empty if it has no GPU code.
    pub(crate) fn of_linked(origin: &str, file: &[u8], linked: Linked) -> Result<Self> {
        let refuse = |error: FormatError| Error::Module { module: origin.into(), reason: error.to_string() };
        let file = if file.is_empty() { ModuleFile::default() } else { ModuleFile::decode(file).map_err(refuse)? };
        let chosen = LinkedService { code: linked, listing: listing(linked).map_err(refuse)? };
        Ok(Self { origin: origin.into(), code: ModuleCode::new(Content::Services(file)), chosen: Some(chosen.into()) })
    }

    /// The manifest of the service that `of_linked` was given.
    pub(crate) fn chosen_listing(&self) -> &Listing {
        &self.chosen.as_ref().expect("the module is that of one linked service").listing
    }

    fn parse(origin: String, bytes: &[u8]) -> Result<Self> {
        let content = match ModuleFile::decode(bytes) {
            Err(FormatError::NotAModule) => plain(bytes),
            file => file.map(Content::Services),
        };
        match content {
            Ok(content) => Ok(Self { origin, code: ModuleCode::new(content), chosen: None }),
            Err(reason) => Err(Error::Module { module: origin, reason: reason.to_string() }),
        }
    }

    pub(crate) fn refuse(&self, reason: impl Into<String>) -> Error {
        Error::Module { module: self.origin.clone(), reason: reason.into() }
    }

    pub(crate) fn mismatch(&self, service: &Listing, reason: String) -> Error {
        Error::Mismatch { service: service.name.clone(), module: self.origin.clone(), reason }
    }

    pub(crate) fn file(&self) -> Result<&ModuleFile> {
        match &self.code.content {
            Content::Services(file) => Ok(file),
            _ => Err(self.refuse("it has no manifest, so it holds no service; use `Device::kernel`")),
        }
    }

    /// The service in this module that answers a client built for `client`.
    pub(crate) fn service(&self, client: &Listing) -> Result<Listing> {
        let found = match &self.chosen {
            Some(chosen) => chosen.listing.clone(),
            None => self.search(client)?.clone(),
        };
        if found.wire != u64::from(WIRE_VERSION) {
            let reason = format!("it speaks wire version {}, and this dwell speaks {WIRE_VERSION}", found.wire);
            return Err(self.mismatch(&found, reason));
        }
        match disagreement(client, &found, "the module") {
            Some(reason) => Err(self.mismatch(&found, reason)),
            None => Ok(found),
        }
    }

    /// The service in this module that can take over from the running one, state and all.
    pub(crate) fn replacement_for(&self, running: &Listing) -> Result<Listing> {
        let new = self.service(running)?;
        let reason = if new.lanes != running.lanes {
            format!("it has {} lanes, and the running service has {}", new.lanes, running.lanes)
        } else if new.concurrency != running.concurrency {
            "its `workers`, `flows` or `grid_lanes` differ from the running service's".into()
        } else if new.state != running.state || new.on_chip != running.on_chip || new.saved != running.saved {
            "its state layout differs from the running service's, in the fields' names, types or order".into()
        } else if let Some((field, _)) =
            zip(&new.state_fields, &running.state_fields).find(|(new, old)| new.conflicts_with(old.fingerprint))
        {
            format!(
                "its state's `{}` differs from the running service's, in the names, types or order of what it holds",
                field.declaration
            )
        } else {
            return Ok(new);
        };
        Err(self.mismatch(&new, reason))
    }

    fn search(&self, client: &Listing) -> Result<&Listing> {
        let services = &self.file()?.services;
        let by_name = || services.iter().find(|service| service.name == client.name);
        services.iter().find(|service| service.entry == client.entry).or_else(by_name).ok_or_else(|| {
            let names: Vec<_> = services.iter().map(|service| format!("`{}`", service.name)).collect();
            self.refuse(format!("it has no service `{}`, only {}", client.name, names.join(", ")))
        })
    }

    /// The same service as compiled into this program, from the same build.
    pub(crate) fn linked(&self, service: &Listing) -> Option<Linked> {
        self.chosen.as_ref().map(|chosen| chosen.code).or_else(|| {
            let own = self.file().ok()?.split().find(|own| own.services[0] == *service)?.encode();
            Some(LINKED_SERVICES.iter().find(|service| service.header.as_ref() == own.first_chunk())?.linked)
        })
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.origin).finish()
    }
}

impl ModuleCode {
    fn new(content: Content) -> Arc<Self> {
        if let Content::Services(file) = &content {
            crate::log::learn(file);
        }
        Arc::new(Self { content, compiled: Mutex::default() })
    }
}

/// Why a client that was built for `client` cannot call `service`, which messages call `other`.
pub(crate) fn disagreement(client: &Listing, service: &Listing, other: &str) -> Option<String> {
    if service.layout != client.layout {
        let [ours, theirs] = [client, service].map(Listing::signatures);
        let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
        let [ours, theirs] = [ours, theirs].map(|all| all.get(same).map_or("nothing".into(), |s| format!("`{s}`")));
        return Some(format!("the methods' layout differs: the client has {ours} where {other} has {theirs}"));
    }
    let ty = service.conflicting_type(client)?;
    Some(format!("its `{ty}` differs from the client's, in the names, types or order of what it holds"))
}

fn listing(linked: Linked) -> Result<Listing, FormatError> {
    // SAFETY: the function writes at most the length that it is given, which is the slice's.
    let write = |text: &mut [u8]| unsafe { (linked.manifest)(text.as_mut_ptr(), text.len()) };
    let mut text = vec![0; write(&mut [])];
    write(&mut text);
    Listing::parse(&String::from_utf8_lossy(&text))
}

type CubinHeader = elf::FileHeader64<LittleEndian>;

/// Recognises what nvcc writes.
fn plain(bytes: &[u8]) -> Result<Content, FormatError> {
    if !bytes.starts_with(&elf::ELFMAG) {
        let text = str::from_utf8(bytes).ok().filter(|text| text.contains(".version") && text.contains(".target"));
        return text.map(|text| Content::Ptx(text.trim_end_matches('\0').into())).ok_or(FormatError::NotAModule);
    }
    let truncated = |expected| FormatError::Truncated { found: bytes.len() as u64, expected };
    if bytes.len() < size_of::<CubinHeader>() {
        return Err(truncated(size_of::<CubinHeader>() as u64));
    }
    let header = CubinHeader::parse(bytes).ok().filter(|header| header.e_machine(LittleEndian) == elf::EM_CUDA);
    let header = header.ok_or(FormatError::NotAModule)?;
    // The driver takes a cubin without its length, and would read past a short one. The tables of segments and sections
    // come last in the file.
    let end = |start: u64, entries: u16, size: u16| start.saturating_add(u64::from(entries) * u64::from(size));
    let segments = end(header.e_phoff(LittleEndian), header.e_phnum(LittleEndian), header.e_phentsize(LittleEndian));
    let sections = end(header.e_shoff(LittleEndian), header.e_shnum(LittleEndian), header.e_shentsize(LittleEndian));
    match segments.max(sections) {
        expected if expected > bytes.len() as u64 => Err(truncated(expected)),
        _ => Ok(Content::Cubin(bytes.into())),
    }
}
