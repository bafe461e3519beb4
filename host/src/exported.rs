//! Services that dynamic libraries export.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use dwell_gpu::__private::{EXPORTS_SYMBOL, Export, Exports};
use dwell_shared::manifest::Method;
use dwell_shared::module::Listing;
use libloading::os::unix::Library;
use parking_lot::Mutex;

use crate::{Error, Module, Result};

/// A service of a library that is loaded for good.
pub struct Exported {
    /// Its code.
    pub module: Module,
    /// Its manifest.
    pub listing: &'static Listing,
    /// Its methods, in the order that numbers them.
    pub methods: &'static [Method],
}

impl Exported {
    /// Loads a library, and gives its services.
    ///
    /// The library is never unloaded, whoever closes it: the simulator's threads run its code.
    ///
    /// # Errors
    ///
    /// [`Error::Module`] if it cannot be loaded, or exports none.
    ///
    /// # Safety
    ///
    /// Loading a library runs its initialisers, which must be safe to run.
    pub unsafe fn all(path: &Path) -> Result<Vec<&'static Self>> {
        // SAFETY: `all` requires a library whose initialisers are safe to run.
        let library = unsafe { Library::open(Some(path), libc::RTLD_NOW | libc::RTLD_LOCAL | libc::RTLD_NODELETE) };
        let library = library.map_err(|error| refuse(path, crate::error::cause(&error)))?;
        // SAFETY: `export!` gives the symbol this type, and the library stays.
        let exports: &'static Exports = match unsafe { library.get::<*const Exports>(EXPORTS_SYMBOL) } {
            // SAFETY: the symbol is the address of a static, and `RTLD_NODELETE` keeps that mapped.
            Ok(symbol) => unsafe { &**symbol },
            Err(_) => return Err(refuse(path, "it exports no service; add `dwell_gpu::export!(YourService);`".into())),
        };
        exports.get().iter().map(|export| Self::read(&origin(path), export)).collect()
    }

    /// Loads a library, and finds the service with this name in it, or its only one.
    ///
    /// # Errors
    ///
    /// [`Error::Module`] if it cannot be loaded, or has no such service.
    ///
    /// # Safety
    ///
    /// As for [`all`](Self::all).
    pub unsafe fn find(path: &Path, name: Option<&str>) -> Result<&'static Self> {
        // SAFETY: `find` requires what `all` does.
        let services = unsafe { Self::all(path) }?;
        let names = || Vec::from_iter(services.iter().map(|service| format!("`{}`", service.listing.name))).join(", ");
        match (name, &services[..]) {
            (None, [only]) => Ok(only),
            (None, _) => Err(refuse(path, format!("it exports {}; name one", names()))),
            (Some(name), _) => (services.iter().copied().find(|service| service.listing.name == name))
                .ok_or_else(|| refuse(path, format!("it has no service `{name}`, only {}", names()))),
        }
    }

    /// A spelling of `path` under which the loader opens the file that is there now, even if that has replaced one which is
    /// loaded. The loader knows a library by its spelling first and by its inode second, so each new inode gets one more `./`.
    ///
    /// # Errors
    ///
    /// [`Error::Module`] if there is no such file.
    pub fn latest_build(path: &Path) -> Result<PathBuf> {
        static INODES: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());
        let file = path.metadata().map_err(|error| refuse(path, error.to_string()))?;
        let inode = (file.dev(), file.ino());
        let mut inodes = INODES.lock();
        let place = inodes.iter().position(|known| *known == inode).unwrap_or_else(|| {
            inodes.push(inode);
            inodes.len() - 1
        });
        Ok(path.with_file_name("./".repeat(1 + place)).join(path.file_name().unwrap_or_default()))
    }

    /// Each export is read once, and kept as long as its library.
    fn read(origin: &str, export: &'static Export) -> Result<&'static Self> {
        static KNOWN: Mutex<Vec<(&Export, &Exported)>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock();
        if let Some((_, service)) = known.iter().find(|(other, _)| std::ptr::eq(*other, export)) {
            return Ok(service);
        }
        let module = Module::of_linked(origin, export.module.get(), export.linked)?;
        let listing: &'static Listing = Box::leak(Box::new(module.chosen_listing().clone()));
        let methods = listing.methods();
        let service = Box::leak(Box::new(Self { module, listing, methods }));
        known.push((export, service));
        Ok(service)
    }
}

fn origin(path: &Path) -> String {
    format!("library {}", PathBuf::from_iter(path).display())
}

fn refuse(path: &Path, reason: String) -> Error {
    Error::Module { module: origin(path), reason }
}
