//! Loading code, and unloading it when its last user has gone.

use std::sync::Arc;

use super::resident::Scope;
use super::state::DeviceRef;
use super::thread::DRIVER_TIMEOUT;
use crate::Result;
use crate::backend::{Backend, Function, Loader};

/// A kernel that is loaded on a device.
pub struct LoadedCode {
    function: Option<Function>,
    pub device: DeviceRef,
}

impl LoadedCode {
    /// Compiles code on this thread, and has a driver thread load it.
    pub fn load(device: &DeviceRef, compile: impl Fn(&dyn Backend) -> Result<Loader>) -> Result<Arc<Self>> {
        device.check_owned("load code")?;
        device.with_room(DRIVER_TIMEOUT, || {
            let loader = compile(&*device.backend)?;
            let owner = device.clone();
            let load = move |_: &dyn Backend| Ok(Arc::new(Self { function: Some(loader()?), device: owner }));
            device.blocking_thread.submit(Scope::All, load).wait("loading a module", DRIVER_TIMEOUT)
        })
    }

    pub fn function(&self) -> &Function {
        self.function.as_ref().expect("only `drop` takes it")
    }
}

impl Drop for LoadedCode {
    fn drop(&mut self) {
        let function = self.function.take();
        if self.device.generation.is_past() {
            return std::mem::forget(function);
        }
        self.device.blocking_thread.defer(Scope::All, |_| drop(function));
    }
}
