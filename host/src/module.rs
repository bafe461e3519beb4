//! Device code as data: reading it, and finding a service in it.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use dwell_gpu::__private::{Export, LINKED_SERVICES, Linked};
use dwell_gpu::Service;
use dwell_shared::WIRE_VERSION;
use dwell_shared::module::{FormatError, Listing, ModuleFile};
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
    pub(crate) code: Arc<Code>,
    /// The service that [`Module::of`] or a library singled out.
    chosen: Option<Linked>,
}

#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "the simulator runs no PTX"))]
pub(crate) struct Code {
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
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let origin = format!("module {}", path.as_ref().display());
        match std::fs::read(path) {
            Ok(bytes) => Self::parse(origin, &bytes),
            Err(error) => Err(Error::Module { module: origin, reason: error.to_string() }),
        }
    }

    /// Reads a file's bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::parse("the module".into(), bytes)
    }

    /// The code of a service that is compiled into this program.
    pub fn of<S: Service>() -> Self {
        static EMBEDDED: LazyLock<Mutex<HashMap<TypeId, Arc<Code>>>> = LazyLock::new(Mutex::default);
        let decode = |bytes| ModuleFile::decode(bytes).expect("dwell-builder writes what dwell reads");
        let key = TypeId::of::<S>();
        let make = || Code::new(Content::Services(S::MODULE.map(decode).unwrap_or_default()));
        let code = EMBEDDED.lock().entry(key).or_insert_with(make).clone();
        Self { origin: format!("the embedded module of `{}`", S::MANIFEST.name), code, chosen: Some(Linked::of::<S>()) }
    }

    /// The code of a service that a dynamic library exports, and its manifest.
    pub(crate) fn exported(origin: &str, export: &Export) -> Result<(Self, Listing)> {
        let refuse = |error: FormatError| Error::Module { module: origin.into(), reason: error.to_string() };
        let file = match export.module.get() {
            [] => ModuleFile::default(),
            bytes => ModuleFile::decode(bytes).map_err(refuse)?,
        };
        let module =
            Self { origin: origin.into(), code: Code::new(Content::Services(file)), chosen: Some(export.linked) };
        Ok((module, listing(export.linked).map_err(refuse)?))
    }

    fn parse(origin: String, bytes: &[u8]) -> Result<Self> {
        let content = match ModuleFile::decode(bytes) {
            Err(FormatError::NotAModule) => plain(bytes),
            file => file.map(Content::Services),
        };
        match content {
            Ok(content) => Ok(Self { origin, code: Code::new(content), chosen: None }),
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
        let found = match self.chosen {
            Some(linked) => listing(linked).map_err(|error| self.refuse(error.to_string()))?,
            None => self.search(client)?.clone(),
        };
        if found.wire != u64::from(WIRE_VERSION) {
            let reason = format!("it speaks wire version {}, and this dwell speaks {WIRE_VERSION}", found.wire);
            return Err(self.mismatch(&found, reason));
        }
        if found.layout != client.layout {
            let (ours, theirs) = (client.signatures(), found.signatures());
            let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
            let [ours, theirs] = [ours, theirs].map(|all| all.get(same).map_or("nothing".into(), |s| format!("`{s}`")));
            let reason = format!("the methods' layout differs: the client has {ours} where the module has {theirs}");
            return Err(self.mismatch(&found, reason));
        }
        Ok(found)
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
        self.chosen.or_else(|| {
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

impl Code {
    fn new(content: Content) -> Arc<Self> {
        if let Content::Services(file) = &content {
            crate::log::learn(file);
        }
        Arc::new(Self { content, compiled: Mutex::default() })
    }
}

fn listing(linked: Linked) -> Result<Listing, FormatError> {
    // SAFETY: the room is the vector's.
    let write = |text: &mut [u8]| unsafe { (linked.manifest)(text.as_mut_ptr(), text.len()) };
    let mut text = vec![0; write(&mut [])];
    write(&mut text);
    Listing::parse(&String::from_utf8_lossy(&text))
}

/// Recognises what nvcc writes.
fn plain(bytes: &[u8]) -> Result<Content, FormatError> {
    if !bytes.starts_with(b"\x7fELF") {
        let text = str::from_utf8(bytes).ok().filter(|text| text.contains(".version") && text.contains(".target"));
        return text.map(|text| Content::Ptx(text.trim_end_matches('\0').into())).ok_or(FormatError::NotAModule);
    }
    // The driver takes a cubin without its length, and would read past a short one. The tables of
    // segments and sections come last in the file.
    let field = |at: usize, len| bytes.iter().skip(at).take(len).rev().fold(0, |n, &byte| n << 8 | u64::from(byte));
    let end = |start, entry| field(start, 8).saturating_add(field(entry, 2) * field(entry + 2, 2));
    let (found, expected) = (bytes.len() as u64, end(32, 54).max(end(40, 58)).max(64));
    const EM_CUDA: u64 = 190;
    match field(18, 2) {
        _ if found < expected => Err(FormatError::Truncated { found, expected }),
        EM_CUDA => Ok(Content::Cubin(bytes.into())),
        _ => Err(FormatError::NotAModule),
    }
}
